// Sends forms without leaving the page, keeps progress live, and takes dropped files.
const GONE = "the console is not answering: is `policylens ui` still running?";

// The address bar need not show the token, which is now in a cookie.
if (new URLSearchParams(location.search).has("token")) history.replaceState(null, "", location.pathname);

// Gives the answer, or throws an error that may name a `field`.
async function post(address, body) {
  const response = await fetch(address, { method: "POST", body }).catch(() => Promise.reject(new Error(GONE)));
  const answer = await response.json();
  if (!response.ok) throw Object.assign(new Error(answer.error), { field: answer.field });
  return answer;
}

function showError(form, button, { message, field }) {
  const input = field && form.elements.namedItem(field);
  const note = element("p", { className: "error of-form", role: "alert" }, message);
  const cause = input || button || form.lastElementChild;
  (cause.closest(".ask") ?? cause.closest(".field, label, .inline, .row") ?? cause).after(note);
  input?.setAttribute("aria-invalid", "true");
  input?.focus();
  note.scrollIntoView({ block: "nearest" });
}

async function send(form, address, body, button) {
  if (form.ariaBusy) return;
  for (const old of document.querySelectorAll(".of-form")) old.remove();
  for (const input of form.querySelectorAll("[aria-invalid]")) input.removeAttribute("aria-invalid");
  form.ariaBusy = "true";
  button?.classList.add("busy");
  try {
    const { go, fill } = await post(address, body);
    for (const [name, value] of Object.entries(fill ?? {})) {
      form.elements[name].select();
      document.execCommand("insertText", false, value); // unlike setting its value, this can be undone
    }
    if (go) location.assign(go);
  } catch (error) {
    showError(form, button, error);
  }
  form.ariaBusy = null;
  button?.classList.remove("busy");
}

document.addEventListener("submit", (event) => {
  const { target: form, submitter } = event;
  if (form.method !== "post") return;
  event.preventDefault();
  if (form.dataset.confirm && !confirm(form.dataset.confirm)) return;
  send(form, submitter?.getAttribute("formaction") ?? form.action, new FormData(form), submitter);
});

document.addEventListener("click", ({ target }) => {
  if (target.dataset.post) send(target.form, target.dataset.post, null, target);
});

// Enter asks the question that the field belongs to, and not the form's first.
document.addEventListener("keydown", (event) => {
  const button = event.key === "Enter" && event.target.matches(".ask input") && find("button", event.target.closest(".ask"));
  if (!button) return;
  event.preventDefault();
  button.click();
});

const isSpec = (file) => /\.ya?ml$/i.test(file.name);

function sendTrace(files) {
  const body = new FormData();
  for (const file of files) body.append(isSpec(file) ? "predicates" : "trace", file);
  let form = find("form.drop");
  if (!form) {
    find("form.toast")?.remove();
    form = element("form", { className: "toast card", onclick: () => form.remove() }, element("p", { className: "button plain" }, files[0].name));
    document.body.append(form);
  }
  const button = find(".button", form);
  if (body.getAll("trace").length > 1) showError(form, button, { message: "give one trace at a time" });
  else send(form, "/traces", body, button);
}

function takeFiles(files) {
  const [importing, words] = [find("#import"), find("textarea[name=predicates]")];
  if (importing) {
    for (const file of files) {
      const input = importing.elements[isSpec(file) ? "predicates" : /\.onnx$/i.test(file.name) ? "policy" : "states"];
      const one = new DataTransfer();
      one.items.add(file);
      input.files = one.files;
      input.dispatchEvent(new Event("change", { bubbles: true }));
    }
  } else if (words && files.every(isSpec)) files[0].text().then((text) => (words.value = text));
  else sendTrace(files);
}

document.addEventListener("change", ({ target }) => {
  if (target.type !== "file" || !target.files.length) return;
  if (target.closest("form.drop")) {
    sendTrace([...target.files]);
    target.value = "";
  } else if (target.name === "policy") {
    target.form.elements.name.value ||= target.files[0].name.replace(/\.onnx$/i, "").toLowerCase().replace(/[^a-z0-9]+/g, "-");
  }
});

const veil = find("#dropping");
if (find("#import")) find("p", veil).textContent = "Drop a policy, its trace and its predicates";
document.addEventListener("dragover", (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  veil.hidden = false;
});
veil.addEventListener("dragleave", () => (veil.hidden = true));
document.addEventListener("drop", (event) => {
  veil.hidden = true;
  if (!event.dataTransfer.files.length) return;
  event.preventDefault();
  takeFiles([...event.dataTransfer.files]);
});

// `data-live` sums up a part's state. While that stays, only what is `data-changing` is replaced,
// so that a button is never taken from under the pointer or the focus.
async function refresh() {
  const live = find("[data-live]");
  try {
    const response = await fetch(location.href).catch(() => Promise.reject(new Error(GONE)));
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    const fresh = find("[data-live]", page);
    if (response.status >= 500) throw new Error(find("main .error", page).textContent);
    if (!fresh) return location.reload();
    const [olds, news] = [live, fresh].map((part) => part.querySelectorAll("[data-changing]"));
    if (fresh.dataset.live !== live.dataset.live) live.replaceWith(fresh);
    else olds.forEach((old, index) => old.isEqualNode(news[index]) || old.replaceWith(news[index]));
    find("#offline").hidden = true;
  } catch ({ message }) {
    Object.assign(find("#offline"), { hidden: false, textContent: message });
  }
  setTimeout(refresh, 1000);
}
if (find("[data-live]")) setTimeout(refresh, 500);

if (matchMedia("(max-width: 900px)").matches && find("iframe")) find(".tools")?.removeAttribute("open");
