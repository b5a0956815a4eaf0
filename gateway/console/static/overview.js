// Overview: each model's traffic, its blocked and unscored shares, and its scores.

import { link, remember } from "./address.js";
import { call } from "./api.js";
import { barsOverTime, linesOverTime } from "./charts.js";
import { h, icon, segmented, select } from "./dom.js";
import { compact, count, percent, PERIODS, SCORE_NAMES, shareOf, sum } from "./format.js";
import { button, empty, loader, prose } from "./notices.js";
import { threshold } from "./threshold.js";

const REFRESH_MS = 30_000;

export function overview({ session, params, signal }) {
  const [table, charts, scores] = [h("section.card.models"), h(".charts"), h("section.card.padded.score-card")];
  const [loadTable, loadCharts, loadScores] = [table, charts, scores].map((each) => loader(each, signal));
  const since = () => (params.period === "all" ? "" : (params.period ?? "24h"));
  let areScoresDue = false; // outlasts a load that fails, or that a timed refresh replaces

  function set(changes, reload) {
    remember("overview", Object.assign(params, changes));
    reload?.();
  }

  function showModels(withScores = true) {
    areScoresDue ||= withScores;
    loadTable(
      (signal) => call("admin/models", { query: { since: since() }, signal }),
      (models) => {
        const isNew = !models.some((each) => each.model === params.model);
        if (isNew) params.model = models[0]?.model;
        charts.hidden = scores.hidden = !models.length;
        if (!models.length) return noTraffic(since() && (() => (location.hash = link("overview", { period: "all" }))));
        showTraffic();
        if (areScoresDue || isNew) showScores();
        return modelTable(models, params.model, (model) =>
          set({ model, score: "", detector: "", above: "" }, showModel),
        );
      },
    );
  }

  function showModel() {
    showTraffic();
    showScores();
  }

  function showTraffic() {
    const query = { model: params.model, since: since(), utc_offset: -new Date().getTimezoneOffset() };
    loadCharts((signal) => call("admin/traffic", { query, signal }), trafficCharts);
  }

  function showScores() {
    areScoresDue = false;
    const query = { model: params.model, since: since(), score: params.score, detector: params.detector };
    loadScores(
      (signal) => call("admin/scores", { query, signal }),
      (found) => {
        const versions = found.detectors.map((each) => [each, each]);
        const pickVersion = select(versions, found.detector, (detector) => set({ detector }, showScores));
        pickVersion.ariaLabel = "Detector";
        const pickScore = segmented("Score", Object.entries(SCORE_NAMES), found.score, (score) =>
          set({ score, above: "" }, showScores),
        );
        const context = { model: params.model, since: since(), above: params.above };
        return [
          h(
            ".chart-head",
            h("h2", "Scores and threshold"),
            h(".row", found.detector && versions.length > 1 && pickVersion, pickScore),
          ),
          found.scored ? threshold(found, session, context, (above) => set({ above: String(above) })) : noScores(found),
        ];
      },
    );
  }

  // The slider is left alone, and so is anything else that the user is at.
  const isIdle = () =>
    !document.hidden && !table.matches(":has(:focus-visible)") && !charts.matches(":hover, :focus-within");
  const timer = setInterval(() => isIdle() && showModels(false), REFRESH_MS);
  signal.addEventListener("abort", () => clearInterval(timer));
  charts.hidden = scores.hidden = true;
  showModels();
  const period = select(PERIODS, since(), (value) => set({ period: value || "all" }, showModels));
  period.ariaLabel = "Period";
  const refresh = h("button.button", { "aria-label": "Refresh", onclick: () => showModels() }, icon("refresh"));
  return h(".overview", h(".heading", h("h1", "Overview"), h(".row", period, refresh)), table, charts, scores);
}

function modelTable(models, chosen, onChoose) {
  const row = ({ model, answers, blocked, unscored, failed }) => {
    const radio = h("input", {
      type: "radio",
      name: "model",
      checked: model === chosen,
      onchange: () => onChoose(model),
    });
    const cells = [count(answers), shareOf(blocked, answers), shareOf(unscored, answers), count(failed)];
    const name = h("th", { scope: "row" }, h("label", radio, h("bdi", model)));
    return h(
      "tr",
      name,
      cells.map((cell) => h("td", cell)),
    );
  };
  const headings = ["Model", "Answers", "Blocked", "Unscored", "Failed"].map((name) => h("th", { scope: "col" }, name));
  return h("table", h("thead", h("tr", headings)), h("tbody", models.map(row)));
}

function trafficCharts(traffic) {
  const { answers, blocked, escalated, would_block, unscored, failed } = traffic;
  const counts = (kind, name, values) => ({ kind, name, values, overall: sum(values) });
  const shares = (kind, name, values) => ({
    kind: `share-${kind}`,
    name,
    values: values.map((value, index) => (answers[index] ? value / answers[index] : null)),
    overall: sum(answers) ? sum(values) / sum(answers) : null,
  });
  const passed = answers.map((value, index) => value - blocked[index] - escalated[index]);
  const bars = [
    counts("delivered", "Passed", passed),
    ...(sum(escalated) ? [counts("escalated", "Escalated", escalated)] : []),
    counts("blocked", "Blocked", blocked),
    counts("failed", "Failed", failed),
  ];
  const lines = [shares("blocked", "Blocked", blocked), shares("unscored", "Unscored", unscored)];
  if (sum(would_block)) lines.push(shares("shadow", "Would block", would_block));
  return [
    barsOverTime("Traffic", traffic, bars, count, compact),
    linesOverTime("Share of answers", traffic, lines, (share) => percent(share, 1), percent),
  ];
}

function noTraffic(showAllTime) {
  const base = new URL("v1", location.href).href;
  return empty(
    showAllTime ? "No traffic in this period" : "No traffic yet",
    h("p", prose(`Set a client's base URL to \`${base}\`, or ask something yourself.`)),
    h(
      ".row",
      h("a.button", { href: link("playground") }, "Open the playground"),
      showAllTime ? button("Show all time", showAllTime) : null,
    ),
  );
}

function noScores({ score, detectors, answers }) {
  if (!answers) return empty("No answers to score", h("p", "Every call to this model failed. Review says why."));
  const why =
    score === "risk" && !detectors.length
      ? "Risk needs a detector for this model. Label answers in Review and train one, or use entropy, which needs none."
      : "Run `qualm check` to see what the upstream gives. A `probe` detector can score answers without logprobs.";
  return empty(`No answer here has ${score === "epr" ? "an EPR" : `a score for ${score}`}`, h("p", prose(why)));
}
