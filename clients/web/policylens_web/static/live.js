// Keeps a part with `data-live` up to date. That attribute sums up its state. While it stays, only
// what is `data-changing` is replaced, so that a button is not taken from under the pointer.
const showOffline = (message) => Object.assign(find("#offline"), { hidden: !message, textContent: message });

// The focus stays on the same control of the same entry, or else goes to that entry's first.
function replaceKeepingFocus(live, fresh) {
  const focused = live.contains(document.activeElement) ? document.activeElement : null;
  const purpose = (control) => control.getAttribute("href") ?? control.form?.getAttribute("action");
  const [entry, wanted] = [focused?.closest("[id]")?.id, focused && purpose(focused)];
  live.replaceWith(fresh);
  const controls = [...(document.getElementById(entry)?.querySelectorAll("a, button") ?? [])];
  (controls.find((control) => purpose(control) === wanted) ?? controls[0])?.focus({ preventScroll: true });
}

async function refresh() {
  try {
    const response = await fetch(location.href).catch(() => Promise.reject(new Error(GONE)));
    const text = await response.text();
    const page = new DOMParser().parseFromString(text, "text/html");
    if (!response.ok) throw new Error(find("main .error", page)?.textContent ?? text);
    const [live, fresh] = [find("[data-live]"), find("[data-live]", page)];
    if (!fresh) return location.reload();
    const [olds, news] = [live, fresh].map((part) => part.querySelectorAll("[data-changing]"));
    if (fresh.dataset.live !== live.dataset.live) replaceKeepingFocus(live, fresh);
    else olds.forEach((old, index) => old.isEqualNode(news[index]) || old.replaceWith(news[index]));
    showOffline(null);
  } catch ({ message }) {
    showOffline(message);
  }
  setTimeout(refresh, 1000);
}
if (find("[data-live]")) setTimeout(refresh, 500);
