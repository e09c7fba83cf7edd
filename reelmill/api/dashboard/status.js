// A job's status badge, and its Cancel or Retry button.

import { post } from "./api.js";
import { h, withErrorNotice } from "./elements.js";
import { percent } from "./format.js";

export const STATUSES = ["queued", "running", "succeeded", "failed", "cancelled"];
export const hasEnded = (job) => !["queued", "running"].includes(job.status);

export const badge = (job) =>
  h(`span.badge.${job.status}`, job.status === "running" ? `running ${percent(job.progress)}` : job.status);

export function action(job, refresh) {
  if (job.status === "succeeded") return null;
  const [verb, label] = hasEnded(job) ? ["retry", "Retry"] : ["cancel", "Cancel"];
  const onclick = withErrorNotice(() => post(`jobs/${job.id}/${verb}`).then(refresh));
  return h("button", { onclick }, label);
}
