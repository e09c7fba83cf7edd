// A job's state, and the one thing that can be done about it.

import { post } from "./api.js";
import { h, reporting } from "./elements.js";
import { percent } from "./format.js";

export const STATUSES = ["queued", "running", "succeeded", "failed", "cancelled"];
export const hasEnded = (job) => !["queued", "running"].includes(job.status);

export const badge = (job) =>
  h(`span.badge.${job.status}`, job.status === "running" ? `running ${percent(job.progress)}` : job.status);

export function action(job, refresh) {
  if (job.status === "succeeded") return null;
  const [verb, label] = hasEnded(job) ? ["retry", "Retry"] : ["cancel", "Cancel"];
  const onclick = reporting(() => post(`jobs/${job.id}/${verb}`).then(refresh));
  return h("button", { onclick }, label);
}
