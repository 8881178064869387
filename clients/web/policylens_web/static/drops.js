// Takes dropped files. Each goes to the field that it is dropped on, or else to the one that takes
// its kind. On a page with no such field, it is a trace.
const isSpec = (file) => /\.ya?ml$/i.test(file.name);
const TAKERS = "[type=file]:not(.drop *), [data-accept]";
const kindsOf = (field) => (field.accept || field.dataset.accept || "").split(",").filter(Boolean);

function sendTrace(files) {
  const body = new FormData();
  for (const file of files) body.append(isSpec(file) ? "predicates" : "trace", file);
  let form = find("form.drop");
  if (!form) {
    find("form.toast")?.remove();
    const close = () => form.ariaBusy || form.remove();
    form = element("form", { className: "toast card", onclick: close }, element("p", { className: "button plain" }, files[0].name));
    document.body.append(form);
  }
  const button = find(".button", form);
  if (body.getAll("trace").length > 1) showError(form, button, { message: "give one trace at a time" });
  else send(form, "/traces", body, button);
}

// Of two fields for one kind, `data-holding` tells by the file's text which it is for.
async function fieldFor(file) {
  const fields = [...document.querySelectorAll(TAKERS)];
  const fitting = fields.filter((field) => kindsOf(field).some((kind) => file.name.toLowerCase().endsWith(kind)));
  const start = fitting.length > 1 ? await file.slice(0, 65536).text() : "";
  return fitting.find(({ dataset }) => !dataset.holding || new RegExp(dataset.holding, "m").test(start))
    ?? fields.find((field) => !kindsOf(field).length);
}

async function give(field, file) {
  if (field.type !== "file") return replaceText(field, await file.text());
  const one = new DataTransfer();
  one.items.add(file);
  field.files = one.files;
  field.closest("details")?.setAttribute("open", "");
  field.dispatchEvent(new Event("change", { bubbles: true }));
}

async function takeFiles(files, target) {
  const aimed = files.length === 1 && target?.closest(".field")?.querySelector(TAKERS);
  const fields = aimed && (aimed.type === "file" || isSpec(files[0])) ? [aimed] : await Promise.all(files.map(fieldFor));
  if (!fields.every(Boolean)) return sendTrace(files);
  for (const [index, file] of files.entries()) await give(fields[index], file);
}

document.addEventListener("change", ({ target }) => {
  if (target.type !== "file" || !target.files.length) return;
  if (target.closest("form.drop")) {
    sendTrace([...target.files]);
    target.value = "";
  } else if (target.name === "policy") {
    target.form.elements.name.value ||= target.files[0].name.replace(/\.onnx$/i, "").toLowerCase().replace(/[^a-z0-9]+/g, "-").replace(/^-/, "");
  }
});

// A drag has no sure last event, so it is taken to have ended once its events stop.
let dragTimer = null;
function showDragging(dragging) {
  document.body.classList.toggle("dragging", dragging);
  find("#dropping").hidden = !dragging || Boolean(find("[type=file]:not(.drop *)"));
  clearTimeout(dragTimer);
  if (dragging) dragTimer = setTimeout(showDragging, 500, false);
}

document.addEventListener("dragover", (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  showDragging(true);
});
document.addEventListener("drop", (event) => {
  showDragging(false);
  if (!event.dataTransfer.files.length) return;
  event.preventDefault();
  takeFiles([...event.dataTransfer.files], event.target);
});
