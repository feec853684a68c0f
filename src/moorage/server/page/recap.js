// This view says what was done in a period, by project and branch, as `moorage recap` does.

import { get } from "./api.js";
import { commitList, pullRequestList } from "./changes.js";
import { h, render } from "./dom.js";
import { createFilters, selectedFilters } from "./filters.js";
import { createResource } from "./loading.js";
import { statusMessage, whenLoaded } from "./messages.js";
import { keepScroll, sessionLink } from "./router.js";
import * as formatting from "./formatting.js";

const SHOWN_AT_FIRST = 6;

export function open(main, params, signal) {
  const restoreScroll = keepScroll(main, signal);
  const recap = createResource((requestSignal) => get("/v1/recap", selectedFilters(), requestSignal), draw, signal, { on: "written", pauseMs: 10_000 });
  const filters = createFilters(draw, onChange, signal, { usualPeriod: "7d" });

  function onChange() {
    recap.value = null;
    draw();
    recap.restart();
  }

  function draw() {
    render(main, h("div.page-content", {}, h("div.controls", {}, h("h1", {}, "Recap"), filters()), whenLoaded(recap, report)));
    if (recap.value) restoreScroll();
  }

  draw();
}

function report({ projects, total }) {
  if (!projects.length) return statusMessage("No session was active in this period.", "Choose another period above.");
  const branches = projects.flatMap((project) => project.branches);
  const distinct = (valuesOf) => formatting.integer(new Set(branches.flatMap(valuesOf)).size);
  const figures = [
    ["Sessions", distinct((branch) => branch.goals.map((goal) => `${goal.agent} ${goal.sessionId}`))],
    ["Commits", distinct((branch) => branch.commits.map((each) => each.commit))],
    ["Loose ends", formatting.integer(branches.flatMap((branch) => branch.unfinished).length)],
    ["At API prices", formatting.cost(total)],
  ];
  return [
    h("dl.tiles", {}, figures.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value)))),
    projects.map((project) => h("section.panel.project-recap", { key: project.label },
      h("h2", {}, h("bdi", {}, formatting.project(project.label)), h("span", {}, formatting.cost(project.total))),
      project.branches.map((branch) => branchRecap(branch, project.project)),
    )),
  ];
}

function branchRecap({ branch, goals, commits, pullRequests, files, unfinished, total }, repository) {
  const looseEnd = ({ sessionId, text }) => h("p", {}, sessionId ? h("a", { href: sessionLink({ id: sessionId }) }, text) : text);
  const sections = {
    Goals: goals.map((goal) => h("p", {}, h("a", { href: sessionLink(goal) }, h("bdi", {}, formatting.title(goal))))),
    Commits: commitList({ commits, repository }),
    "Pull requests": pullRequestList({ pullRequests }),
    Files: files.map((file) => h("p", {}, h("code", {}, formatting.visible(file)))),
    Unfinished: unfinished.map(looseEnd),
  };
  const folded = (items) => items.length > SHOWN_AT_FIRST && h("details", {}, h("summary", {}, `${items.length - SHOWN_AT_FIRST} more`), items.slice(SHOWN_AT_FIRST));
  return h("div.branch", { key: branch ?? "" },
    h("h3", {}, h("bdi", {}, branch ?? "(no branch)"), h("span", {}, formatting.cost(total))),
    h("dl", {}, Object.entries(sections).map(([name, items]) => items.length > 0 && [h("dt", {}, name), h("dd", {}, items.slice(0, SHOWN_AT_FIRST), folded(items))])),
  );
}
