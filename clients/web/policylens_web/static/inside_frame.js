// Runs inside a report's frame, whose events the console cannot see, and tells frame.js of them.
{
  const tell = (news) => parent.postMessage(news, new URL(location).origin);
  document.addEventListener("dragover", (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    tell({ dragging: true });
  });
  document.addEventListener("drop", (event) => {
    if (!event.dataTransfer.files.length) return;
    event.preventDefault();
    tell({ files: [...event.dataTransfer.files] });
  });
  document.getElementById("size")?.addEventListener("input", () => {
    tell({ nodes: Number(document.querySelector("figure.size:not([hidden])").dataset.nodes) });
  });
  for (const cell of document.querySelectorAll("[data-moment]")) {
    const button = Object.assign(document.createElement("button"), { className: "chip", textContent: "Open" });
    button.onclick = () => tell({ row: Number(cell.dataset.moment) });
    button.title = "See this step among those around it";
    cell.append(" ", button);
  }
  tell({ ready: true });
}
