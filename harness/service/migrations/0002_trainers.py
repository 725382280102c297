from typing import Any

from django.db import migrations, models

_RECEIPTS = ("Stored ", "Recorded ", "Rank ", "Not ranked", "The board is frozen")


def give_notes_a_kind(apps: Any, editor: Any) -> None:
    for job in apps.get_model("service", "Job").objects.filter(kind="submit").only("notes"):
        job.notes = [("receipt" if text.startswith(_RECEIPTS) else "advice", text) for text in job.notes]
        job.save(update_fields=["notes"])


class Migration(migrations.Migration):
    dependencies = [
        ("service", "0001_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="account",
            name="is_trainer",
            field=models.BooleanField(
                db_default=False, default=False, editable=False, verbose_name="trainer"
            ),
        ),
        migrations.RemoveField(model_name="job", name="request_sha256"),
        migrations.RunPython(give_notes_a_kind),
    ]
