// Hears from inside_frame.js what happens in a report's frame.
const frame = find("iframe");

function chooseSize(nodes) {
  history.replaceState(null, "", `?size=${nodes}`);
  find("#save").search = `?save&size=${nodes}`;
  const field = find("[name=nodes]");
  if (!field) return;
  field.value = nodes;
  field.dispatchEvent(new Event("input", { bubbles: true }));
}

if (frame) {
  addEventListener("message", ({ source, data: { ready, dragging, files, nodes, row } }) => {
    if (source !== frame.contentWindow) return;
    if (ready && document.activeElement === document.body) frame.focus(); // so that its keys work
    if (dragging) showDragging(true);
    if (files) {
      showDragging(false);
      takeFiles(files);
    }
    if (Number.isInteger(nodes)) chooseSize(nodes);
    if (Number.isInteger(row)) location.assign(`${location.pathname}/${row}`);
  });
  frame.src = frame.dataset.src; // only now, or its first message could come unheard
  if (matchMedia("(max-width: 900px)").matches) find(".tools")?.removeAttribute("open");
}
