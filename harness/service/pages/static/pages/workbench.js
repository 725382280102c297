// The editor on a problem's page, with its drafts and its buttons.

import { account, Drafts } from "./drafts.js";
import { follow, say, send } from "./jobs.js";
import { refresh } from "./site.js";

const byId = (id) => document.getElementById(id);
const { problem, mostBytes, ...given } = byId("workbench").dataset;
const starters = new Map(JSON.parse(given.starters).map((starter) => [starter.language, starter]));
const drafts = new Drafts(problem);
const [language, panel] = [byId("language"), byId("panel")];
const sessions = new Map();
let unsaved = false;
let copyingOtherTab = false;
let following = new AbortController();
let awaited = null;

// Otherwise Ace writes style elements, which the content security policy forbids.
ace.config.set("useStrictCSP", true);
ace.config.set("basePath", given.ace);
const editor = ace.edit("editor", {
  theme: { cssClass: "ace-page" },
  showPrintMargin: false,
  showFoldWidgets: false,
  enableKeyboardAccessibility: true,
  textInputAriaLabel: "Your entry",
});

/** Each language has its own text and its own undo. */
function sessionOf(name) {
  if (!sessions.has(name)) {
    const { file, source } = starters.get(name);
    const session = ace.createEditSession(drafts.get(name) ?? source, `ace/mode/${file.endsWith(".cu") ? "c_cpp" : "python"}`);
    session.setOptions({ useWorker: false, newLineMode: "unix" });
    session.on("change", () => {
      showMarks(session, []);
      // After the whole edit, so that another tab never sees half of it.
      if (!copyingOtherTab) queueMicrotask(() => save(name));
    });
    sessions.set(name, session);
  }
  return sessions.get(name);
}

function sayOfDraft(text, isError = false) {
  byId("draft-state").textContent = text;
  byId("draft-state").classList.toggle("error", isError);
}

function save(name) {
  const text = sessionOf(name).getValue();
  const isStarter = text === starters.get(name).source;
  unsaved = !drafts.set(name, isStarter ? null : text) && !isStarter;
  drafts.set("language", name);
  sayOfDraft(unsaved ? "This browser cannot keep the draft" : isStarter ? "" : "Draft saved", unsaved);
}

function choose(name) {
  language.value = name;
  const session = sessionOf(name);
  editor.setSession(session);
  if (!session.getScrollTop()) {
    // A starter opens with the statement, which the page shows already.
    const code = session.doc.getAllLines().findIndex((line) => line && !/^(#( |!|$)|\/\/)/.test(line));
    editor.resize(true);
    editor.scrollToLine(code > 5 ? code : 0, false, false);
  }
  sayOfDraft(drafts.get(name) === null ? "" : "Your draft");
  byId("other").hidden = drafts.get(`other ${name}`) === null;
}

function replaceText(name, text, question) {
  const kept = [starters.get(name).source, text].includes(sessionOf(name).getValue());
  if (!kept && !confirm(question)) return;
  choose(name);
  editor.setValue(text, -1);
}

async function openFile(file) {
  const suffix = file.name.endsWith(".cu") ? ".cu" : ".py";
  const starter = [starters.get(language.value), ...starters.values()].find((it) => it.file.endsWith(suffix));
  if (!starter) return sayOfDraft(`This problem takes no ${suffix} file.`, true);
  if (file.size > mostBytes) return sayOfDraft(`${file.name} is larger than the limit of ${mostBytes >> 20} MiB.`, true);
  try {
    const text = new TextDecoder("utf-8", { fatal: true }).decode(await file.arrayBuffer());
    replaceText(starter.language, text, `Replace your draft with ${file.name}?`);
  } catch {
    sayOfDraft(`${file.name} is not UTF-8 text. Save it as UTF-8.`, true);
  }
}

function showMarks(session, marks) {
  for (const { id, clazz } of Object.values(session.getMarkers())) {
    if (clazz.startsWith("marked-")) session.removeMarker(id);
  }
  session.setAnnotations(marks.map(({ line, severity, text }) => ({ row: line - 1, type: severity, text })));
  // A line with several marks takes the colour of its first.
  for (const { line, severity } of marks.filter((mark) => mark === marks.find((it) => it.line === mark.line))) {
    session.addMarker(new ace.Range(line - 1, 0, line - 1, 1), `marked-${severity}`, "fullLine");
  }
}

function scrollToError(line) {
  editor.scrollToLine(line - 1, true, false);
  editor.session.setScrollLeft(0);
}

async function show(job) {
  following.abort();
  following = new AbortController();
  const { signal } = following;
  awaited = job;
  const end = await follow(job.id, panel, signal);
  if (signal.aborted) return;
  awaited = null;
  refresh();
  if (!end) return drafts.set("job", null);
  const session = sessionOf(job.language);
  // After an edit, the lines would be others.
  if (session.getValue() === job.source) {
    showMarks(session, end.marks);
    const error = end.marks.find((mark) => mark.severity === "error");
    if (error && editor.session === session) scrollToError(error.line);
  }
}

async function start(fields) {
  const buttons = ["run", "time", "counters", "submit"].map(byId);
  if (buttons[0].disabled) return;
  const { file } = starters.get(language.value);
  const job = { language: language.value, source: editor.getValue(), fields };
  // The very same job is still waiting for its verdict.
  if (JSON.stringify(awaited) === JSON.stringify({ ...job, id: awaited?.id })) return panel.scrollIntoView({ block: "nearest" });
  following.abort();
  awaited = null;
  for (const button of buttons) button.disabled = true;
  say(panel, "Sending.");
  panel.scrollIntoView({ block: "nearest" });
  try {
    job.id = await send({ problem, entry: { path: file, files: { [file]: job.source } }, ...fields });
    // A reload shows it again.
    drafts.set("job", JSON.stringify(job));
    show(job);
  } catch (error) {
    drafts.set("job", null);
    say(panel, error.message, "error");
    // The page's notices may say why, as they do of a ban.
    refresh();
  }
  for (const button of buttons) button.disabled = false;
}

if (account) {
  byId("entry-name").value = drafts.get("name") ?? "";
  byId("entry-name").oninput = ({ target }) => drafts.set("name", target.value || null);
  const run = () => start({ kind: "evaluate", options: { mode: "test" } });
  editor.commands.addCommand({ name: "run", bindKey: { win: "Ctrl-Enter", mac: "Command-Enter|Ctrl-Enter" }, exec: run });
  byId("run").onclick = run;
  byId("time").onclick = () => start({ kind: "evaluate", options: { mode: "benchmark" } });
  byId("counters").onclick = () => start({ kind: "evaluate", options: { counters: true } });
  byId("submit").onclick = () => start({ kind: "submit", name: byId("entry-name").value.trim() || null });
}
choose(starters.has(drafts.get("language")) ? drafts.get("language") : language.value);
const lastJob = JSON.parse(drafts.get("job"));
if (starters.has(lastJob?.language)) show(lastJob);

language.onchange = () => {
  drafts.set("language", language.value);
  choose(language.value);
};
byId("reset").onclick = () => replaceText(language.value, starters.get(language.value).source, "Replace your draft with the starter?");
byId("other").onclick = () => {
  const key = `other ${language.value}`;
  const text = drafts.get(key);
  if (drafts.set(key, editor.getValue())) editor.setValue(text, -1);
};
byId("open").onclick = () => byId("upload").click();
byId("upload").onchange = async ({ target }) => {
  if (target.files.length) await openFile(target.files[0]);
  target.value = "";
};
panel.onclick = (event) => {
  if (!event.target.dataset.line) return;
  event.preventDefault();
  editor.gotoLine(Number(event.target.dataset.line));
  scrollToError(Number(event.target.dataset.line));
  editor.container.scrollIntoView({ block: "nearest" });
  editor.focus();
};
// A tab that was left open must not write its old text over a newer draft.
drafts.watch((name) => {
  if (!sessions.has(name)) return;
  const text = drafts.get(name) ?? starters.get(name).source;
  copyingOtherTab = true;
  sessionOf(name).doc.setValue(text);
  copyingOtherTab = false;
});
addEventListener("beforeunload", (event) => unsaved && event.preventDefault());
