// Sends forms without leaving the page. Progress and refusals are shown in the form itself.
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

function putBeside(cause, note) {
  (cause.closest(".ask") ?? cause.closest(".field, label, .inline, .row") ?? cause).after(note);
  for (let fold = note; (fold = fold.parentElement.closest("details")); ) fold.open = true;
  note.scrollIntoView({ block: "nearest" });
}

function showError(form, button, { message, field }) {
  const input = field && find(`[name="${field}"]`, form);
  const note = element("p", { className: "error of-form", role: "alert" }, message);
  const last = button || form.lastElementChild;
  putBeside(input || last, note);
  if (!note.checkVisibility()) return putBeside(last, note); // its field is not in use
  input?.setAttribute("aria-invalid", "true");
  input?.focus();
}

// The last answer of a slow call. It is empty if the user cancels.
async function waitFor(answer, beside) {
  const [bar, address] = [element("div"), answer.wait];
  const cancel = element("button", { type: "button", onclick: () => post(`${address}/cancel`) }, "Cancel");
  const panel = element("div", { className: "waiting" }, bar, cancel);
  putBeside(beside, panel);
  try {
    for (; answer.wait; answer = await post(address)) bar.innerHTML = answer.progress;
    return answer;
  } finally {
    panel.remove();
  }
}

// It asks first, and can be undone, which setting the value cannot.
function replaceText(field, text) {
  if (field.value.trim() && field.value !== text && !confirm("Replace the text that is there now?")) return;
  field.closest("details")?.setAttribute("open", "");
  field.focus();
  field.select();
  document.execCommand("insertText", false, text);
}

async function send(form, address, body, button) {
  if (form.ariaBusy) return;
  for (const old of document.querySelectorAll(".of-form")) old.remove();
  for (const input of form.querySelectorAll("[aria-invalid]")) input.removeAttribute("aria-invalid");
  form.ariaBusy = "true";
  button?.classList.add("busy");
  try {
    const first = await post(address, body);
    const { go, fill } = first.wait ? await waitFor(first, button || form.lastElementChild) : first;
    for (const [name, text] of Object.entries(fill ?? {})) replaceText(form.elements[name], text);
    if (go) {
      form.dispatchEvent(new CustomEvent("sent", { detail: go }));
      location.assign(go);
    } else if (go === "" && !form.closest("[data-live]")) location.reload();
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

// Enter asks the question that the field belongs to, and not the form's first. A textarea needs Ctrl too.
document.addEventListener("keydown", (event) => {
  const { target: field, key, ctrlKey, metaKey, isComposing } = event;
  const asks = field.matches("input:not([type=file]), select") || (field.matches("textarea") && (ctrlKey || metaKey));
  if (key !== "Enter" || isComposing || !asks || !field.form) return;
  event.preventDefault();
  find("button:not([type=button])", field.closest(".ask, [data-enter]") ?? field.form).click();
});

document.addEventListener("toggle", ({ target }) => target.matches(".rename[open]") && find("input", target).select(), true);
