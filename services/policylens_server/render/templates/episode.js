const data = JSON.parse(find("#data").textContent);
const { screen: game, nodes } = data;
const [slider, play, parts] = [find("#step"), find("#play"), document.querySelectorAll("template")];
const boxes = wireNodes(find(".pane"), visit);
const picture = game && element("canvas", { width: game.width, height: game.height });
let unpacked = {}; // the part that is in view
let timer = null;

async function inflate(text) {
  const bytes = Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

// frame_runs.py describes the format.
async function unpack(part) {
  const [text, bytes] = await Promise.all([inflate(part.dataset.steps), inflate(part.dataset.frames)]);
  const count = bytes.length / 4;
  const numbers = new Uint32Array(count).map((_, i) => (
    bytes[i] | bytes[count + i] << 8 | bytes[2 * count + i] << 16 | bytes[3 * count + i] << 24
  ));
  const steps = JSON.parse(new TextDecoder().decode(text));
  return { steps, lengths: numbers.subarray(0, count / 2), colours: numbers.subarray(count / 2) };
}

function paintFrame({ steps, lengths, colours }, last) {
  const image = new ImageData(game.width, game.height);
  const pixels = new Uint32Array(image.data.buffer);
  let run = 0;
  for (const { runs } of steps.slice(0, last + 1)) {
    for (let at = 0, end = run + runs; run < end; at += lengths[run++]) {
      if (colours[run]) pixels.fill(colours[run], at, at + lengths[run]);
    }
  }
  picture.getContext("2d").putImageData(image, 0, 0);
}

// Voters against the parts of the action.
function drawGrid(within, { parts, rows }) {
  const cell = (name, vote, spreads, part) => {
    const made = element("td", { title: `${name} on ${part}: ${signed(vote, Math.abs(vote))}` });
    const colour = vote < 0 ? "var(--bad)" : "var(--accent)";
    made.style.background = `color-mix(in srgb, ${colour} ${Math.min(100, 50 * Math.abs(spreads))}%, var(--well))`;
    return made;
  };
  within.hidden = false;
  find("table", within).replaceChildren(
    element("thead", {}, element("tr", {}, element("td"), ...parts.map((part) => element("th", { title: part }, element("span", {}, part))))),
    element("tbody", {}, ...rows.map(([name, votes, spreads]) => element("tr", {},
      element("th", { title: name }, name),
      ...parts.map((part, column) => cell(name, votes[column], spreads[column], part)),
    ))),
  );
}

async function show(wanted, note = "") {
  slider.value = wanted; // which keeps it in range
  const index = slider.valueAsNumber;
  const number = Math.floor(index / data.partSteps);
  if (unpacked.number !== number) unpacked = { number, part: unpack(parts[number]) };
  const part = await unpacked.part;
  if (index !== slider.valueAsNumber) return; // a later call has overtaken this one

  const step = part.steps[index % data.partSteps];
  if (game) {
    paintFrame(part, index % data.partSteps);
    drawScreen(find(".screen canvas"), game, picture, find("#marks").checked && step.marks);
  }
  const rows = game ? conceptRows(game, step) : step.names.map(([name, value], row) => (
    { name, value, margin: step.margins[row], size: String(Math.abs(step.margins[row])) }
  ));
  if (step.grid) drawGrid(find("#grid"), step.grid);
  else drawVotes(find(".votes"), rows, step.sides, data.reach);
  drawSentence(document, step.action, data.sentences[step.sentence]);
  const place = (data.firstRow + index).toLocaleString("en");
  find("#count").textContent = game ? `step ${place} · score ${scoreText(step)}` : `row ${place}`;
  find("#remarks").textContent = [note, step.remarks].filter(Boolean).join(" ");
  find("#value").textContent = step.value;
  find("#reward").textContent = step.reward;

  const node = nodes[index];
  find("#node").replaceChildren(element("b", {}, `Now in node ${node}: `), data.labels[node] ?? "", element("span", { className: "departure" }, step.departure));
  find(".graph").classList.toggle("departing", Boolean(step.departure));
  find("g[aria-current]")?.removeAttribute("aria-current");
  boxes[node]?.setAttribute("aria-current", "true");
  if (boxes[node]) reveal(boxes[node], timer ? "smooth" : "instant");
}

function setPlaying(playing) {
  clearInterval(timer);
  const next = () => show((slider.valueAsNumber + 1) % nodes.length);
  timer = playing ? setInterval(next, 1000 / data.rate) : null;
  play.textContent = playing ? "Pause" : "Play";
}

function seek(step, note) {
  setPlaying(false);
  show(step, note);
}

// Shades the node's visits on the timeline, and goes to the start of the next.
function visit(node) {
  const starts = [...nodes.keys()].filter((step) => nodes[step] === node && nodes[step - 1] !== node);
  const across = (step) => (1000 * step) / Math.max(1, nodes.length - 1);
  const shades = starts.map((start) => {
    let end = start;
    while (nodes[end] === node) end += 1;
    return `M${across(start)} 0H${across(end)}V60H${across(start)}z`;
  });
  find("#visits").setAttribute("d", shades.join(""));
  find("#picked").hidden = false;
  find("#picked span").textContent = `Node ${node}: ${starts.length || "no"} visit${starts.length === 1 ? "" : "s"}`;
  if (starts.length) seek(starts.find((step) => step > slider.valueAsNumber) ?? starts[0]);
}

wireControls((steps) => seek(slider.valueAsNumber + steps), () => setPlaying(!timer));
slider.addEventListener("input", () => seek(slider.valueAsNumber));
find(".screen")?.addEventListener("click", () => setPlaying(!timer));
find("#marks")?.addEventListener("change", () => show(slider.valueAsNumber));
for (const button of document.querySelectorAll("[data-step]")) {
  button.addEventListener("click", () => seek(Number(button.dataset.step), button.dataset.note));
}
show(data.opening);
