// Steps through the rows around a moment, and draws a model's decision at each.
const { decisions, screen: layout } = JSON.parse(find(".moment").dataset.moment);
const lines = [...document.querySelectorAll("#steps tbody tr")];
const voteRows = (decision) => decision.rows?.map((row) => ({ ...row, size: String(+Math.abs(row.margin).toPrecision(3)) })) ?? conceptRows(layout, decision);
let [current, timer] = [0, null];

async function show(index, block = "nearest") {
  current = Math.max(0, Math.min(index, lines.length - 1));
  lines.forEach((line, other) => line.setAttribute("aria-selected", other === current));
  const [line, pane, decision] = [lines[current], find(".scrolled"), decisions[current]];
  const [low, high] = [line.offsetTop + line.offsetHeight - pane.clientHeight, line.offsetTop - find("thead", pane).offsetHeight];
  pane.scrollTop = block === "center" ? (low + high) / 2 : Math.max(low, Math.min(pane.scrollTop, high));
  find("#count").textContent = `step ${line.dataset.step}`;
  if (!decision) return;
  drawSentence(find("#decision"), decision.action, decision.sentence);
  drawVotes(find(".votes"), voteRows(decision), decision.sides, 0);
  if (!decision.frame) return;
  const picture = element("img", { src: decision.frame });
  await picture.decode();
  if (decision === decisions[current]) drawScreen(find(".screen canvas"), layout, picture, decision.marks);
}

function setPlaying(playing) {
  clearInterval(timer);
  timer = playing ? setInterval(() => show((current + 1) % lines.length), 300) : null;
  find("#play").textContent = playing ? "Pause" : "Play";
}

function seek(index) {
  setPlaying(false);
  show(index);
}

wireControls((steps) => seek(current + steps), () => setPlaying(!timer));
lines.forEach((line, index) => (line.onclick = () => seek(index)));
show(lines.indexOf(find("#steps .own")), "center");
