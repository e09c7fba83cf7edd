// The first page: a new job, the queues, the workers and the jobs.

import { get, poll } from "./api.js";
import { dropCard } from "./drop.js";
import { card, h, redraw } from "./elements.js";
import { count, duration, dateTime } from "./format.js";
import { STATUSES, action, badge } from "./status.js";

const PAGE_SIZE = 25;
const view = { status: "", cursors: [] }; // outlives the page, so that Back finds the same list

export function overview(signal) {
  const queues = h("div.queues");
  const workers = h("ul.workers");
  const pager = h("div.pager");
  const list = h("ul.jobs");
  const rows = new Map();
  const filters = ["", ...STATUSES].map((value) =>
    h("button", { value, onclick: () => setView(value, []) }, value || "all", " ", h("span.muted")),
  );

  function setView(status, cursors) {
    Object.assign(view, { status, cursors });
    refresh();
  }

  const refresh = poll(async () => {
    const { status, cursors } = view;
    const query = new URLSearchParams({ limit: PAGE_SIZE });
    if (status) query.set("status", status);
    if (cursors.length) query.set("cursor", cursors.at(-1));
    const [fleet, page] = await Promise.all([get("fleet"), get(`jobs?${query}`)]);

    redraw(queues, [fleet.queues, fleet.workers], () => fleet.queues.map((each) => queue(each, fleet.workers)));
    redraw(workers, fleet.workers, () => (fleet.workers.length ? fleet.workers.map(worker) : noWorkers()));
    const total = Object.values(fleet.counts).reduce((sum, each) => sum + each);
    for (const filter of filters) {
      filter.ariaPressed = filter.value === status;
      filter.lastChild.textContent = count(fleet.counts[filter.value] ?? total);
    }
    showJobs(page.jobs, status);
    redraw(pager, [status, cursors, page.cursor], () => [
      cursors.length > 0 && h("button", { onclick: () => setView(status, cursors.slice(0, -1)) }, "Newer"),
      page.cursor !== null && h("button", { onclick: () => setView(status, [...cursors, page.cursor]) }, "Older"),
    ]);
  }, signal);

  // A row keeps its link and its button while its progress changes, so that no click is lost.
  function showJobs(jobs, status) {
    const ids = jobs.map((job) => job.id);
    for (const id of rows.keys()) if (!ids.includes(id)) rows.delete(id);
    for (const job of jobs) {
      if (!rows.has(job.id)) rows.set(job.id, row(job));
      const [, state, detail, button] = rows.get(job.id).children;
      redraw(state, [job.status, job.progress], () => badge(job));
      redraw(detail, [job.error, job.finished_at], () => summary(job));
      redraw(button, job.status, () => action(job, refresh));
    }
    const none = h("li.empty", status ? `No ${status} jobs.` : "No jobs yet.");
    redraw(list, [ids, status], () => (ids.length ? ids.map((id) => rows.get(id)) : none));
  }

  return h(
    "div.stack",
    h("div.columns", dropCard(refresh, signal), h("div.stack", card("Queues", queues), card("Workers", workers))),
    card("Jobs", h("div.filters", filters), list, pager),
  );
}

function queue({ task, depth, oldest_seconds }, workers) {
  const unserved = depth > 0 && !workers.some((each) => each.tasks.includes(task));
  return h(
    "div",
    h("div.figure", h("strong", count(depth)), " ", task),
    h("div.muted", depth ? `oldest has waited ${duration(oldest_seconds)}` : "nothing waiting"),
    unserved && h("div.problem", "no worker takes these"),
  );
}

function worker({ name, device, tasks, models, running }) {
  const names = Object.values(models).filter(Boolean).map((model) => model.split("/").at(-1));
  return h(
    "li",
    h("div", h("strong", name), h("div.muted", [device, tasks.join(", "), ...names].join(" · "))),
    h(`span.badge.${running ? "running" : "succeeded"}`, running ? `${running} running` : "idle"),
  );
}

const noWorkers = () =>
  h("li.muted", h("span", "None is live. One shows here once ", h("code", "reelmill worker"), " has loaded its models."));

const row = (job) =>
  h("li", h("a.name", { href: `#/jobs/${job.id}`, title: job.key }, job.key), h("span"), h("span.detail"), h("span.do"));

function summary(job) {
  const ran = job.status === "succeeded" && (new Date(job.finished_at) - new Date(job.started_at)) / 1000;
  return [
    h("span.muted", [job.task, dateTime(job.created_at), ran && duration(ran)].filter(Boolean).join(" · ")),
    job.error && h("span.problem", { title: job.error.message }, ` ${job.error.code}`),
  ];
}
