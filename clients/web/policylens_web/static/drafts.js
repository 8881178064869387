// Keeps what is typed into a form with `data-draft` until it is sent: in the store if the form has
// `data-save`, and else in this browser.
for (const form of document.querySelectorAll("form[data-draft]")) {
  const texts = () => [...new FormData(form)].filter(([, value]) => typeof value === "string");
  const [first, key, { save }] = [new Map(texts()), `draft ${location.pathname}`, form.dataset];
  const changes = () => texts().filter(([name, value]) => value !== first.get(name));

  for (const [name, value] of Object.entries(JSON.parse(form.dataset.draft || localStorage.getItem(key) || "{}"))) {
    const field = form.elements.namedItem(name);
    if (field?.type === "checkbox") field.checked = true;
    else if (field && (!field.options || [...field.options].some((option) => option.value === value))) field.value = value;
  }

  if (!save) {
    form.addEventListener("input", () => localStorage.setItem(key, JSON.stringify(Object.fromEntries(changes()))));
    form.addEventListener("sent", () => localStorage.removeItem(key));
    // A trace that is read again has a new page, and the words go along.
    find("#columns")?.addEventListener("sent", ({ detail: page }) => localStorage.setItem(`draft ${page}`, JSON.stringify(Object.fromEntries(texts()))));
    continue;
  }
  // One save at a time, so that an earlier one cannot land last.
  let [typed, saved, queue] = [0, 0, Promise.resolve()];
  const store = async () => {
    const now = typed;
    if (saved < now) await post(save, new URLSearchParams(changes()));
    saved = now;
    showOffline(null);
  };
  form.addEventListener("input", () => {
    typed += 1;
    queue = queue.then(store).catch(({ message }) => showOffline(`your changes are not saved: ${message}`));
  });
  addEventListener("pagehide", () => saved < typed && navigator.sendBeacon(save, new URLSearchParams(changes())));
}
