const data = JSON.parse(document.getElementById("data").textContent);
const [video, play, slider, count, sentence, place] = ["video", "#play", "#step", "#count", "#sentence", "#node"]
  .map((selector) => document.querySelector(selector));
const votes = document.querySelectorAll("#votes b");

function show(step) {
  const [node, said, margins] = data.steps[step];
  slider.value = step;
  count.textContent = `step ${step}`;
  sentence.textContent = data.sentences[said];
  margins.forEach((margin, index) => {
    votes[index].textContent = (margin < 0 ? "−" : "+") + Math.abs(margin).toFixed(1);
  });
  place.textContent = `In the graph, this is node ${node}: ${data.labels[node]}`;
  document.querySelector("g[aria-current]")?.removeAttribute("aria-current");
  document.getElementById(`graph0-node-${node}`)?.setAttribute("aria-current", "true");
}

function seek(step) {
  video.pause();
  video.currentTime = (step + 0.5) / data.rate; // mid-frame, clear of rounding at its edges
  show(step);
}

function follow() {
  if (video.paused) return;
  show(Math.min(data.steps.length - 1, Math.floor(video.currentTime * data.rate)));
  requestAnimationFrame(follow);
}

video.addEventListener("play", () => {
  play.textContent = "Pause";
  follow();
});
video.addEventListener("pause", () => (play.textContent = "Play"));
for (const element of [play, video]) {
  element.addEventListener("click", () => (video.paused ? video.play() : seek(Number(slider.value))));
}
slider.addEventListener("input", () => seek(Number(slider.value)));
for (const button of document.querySelectorAll("[data-step]")) {
  button.addEventListener("click", () => seek(Number(button.dataset.step)));
}
// A game's first frames are often blank, so open on one worth seeing.
seek(Number(document.querySelector("[data-step]").dataset.step));
