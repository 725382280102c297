"""The entries of examples/llama_entries are right on the problems that capture writes for a Llama."""

import pytest
import torch

import harness


@pytest.mark.parametrize("candidate", ["LlamaRMSNorm", "apply_rotary_pos_emb", "LlamaMLP"])
def test_an_entry_passes_with_its_gradients_and_the_other_draws(judge, tmp_path, device, candidate):
    # transformers takes seconds to import, which every process would pay as it collects.
    from benchmarks import llama

    sizes = {"num_hidden_layers": 1, "hidden_size": 64, "intermediate_size": 96, "vocab_size": 64}
    model, ids = llama.llama(device, num_attention_heads=4, num_key_value_heads=2, **sizes)
    with harness.capture(model.to(torch.bfloat16), [llama.modeling_llama.apply_rotary_pos_emb]) as found:
        llama.step(model, ids[:2, :24], "training")
    folder = found.write(candidate, tmp_path / "p")
    assert "gradients = " in (folder / "problem.toml").read_text()
    result = judge(llama.ENTRIES[candidate], folder, device)
    assert result.accepted and result.language == "triton" and not result.trivial_answers, result.message
