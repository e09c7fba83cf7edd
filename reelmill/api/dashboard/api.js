// Calls to the API. Addresses are relative, so that a proxy may serve it under any path.

export const events = new EventTarget();

export const token = {
  get: () => sessionStorage.getItem("reelmill.token") ?? "",
  set: (value) => sessionStorage.setItem("reelmill.token", value),
};

const UNREACHABLE = "The server cannot be reached.";
const authorization = () => (token.get() ? { Authorization: `Bearer ${token.get()}` } : {});

function apiError(status, body) {
  if (status === 401) events.dispatchEvent(new Event("unauthorized"));
  const message = body?.error?.message ?? (status ? `The server answered ${status}.` : UNREACHABLE);
  return Object.assign(new Error(message), { status });
}

export async function request(path, options = {}) {
  const headers = { ...authorization(), ...options.headers };
  const response = await fetch(`v1/${path}`, { ...options, headers }).catch(() => {
    throw apiError(0);
  });
  if (!response.ok) throw apiError(response.status, await response.json().catch(() => null));
  return response;
}

export const get = async (path) => (await request(path)).json();

export async function post(path, value) {
  const body = value && { body: JSON.stringify(value), headers: { "Content-Type": "application/json" } };
  return (await request(path, { method: "POST", ...body })).json();
}

// Not fetch, which reports no upload progress.
export function upload(file, spec, onProgress) {
  const form = new FormData();
  form.append("spec", JSON.stringify(spec));
  form.append("file", file);
  return new Promise((resolve, reject) => {
    const xhr = new XMLHttpRequest();
    xhr.open("POST", "v1/jobs");
    xhr.responseType = "json";
    for (const header of Object.entries(authorization())) xhr.setRequestHeader(...header);
    xhr.upload.onprogress = (event) => onProgress(event.loaded / event.total);
    xhr.onloadend = () =>
      xhr.status === 202 ? resolve(xhr.response) : reject(apiError(xhr.status, xhr.response));
    xhr.send(form);
  });
}

// Runs `refresh` every second while the tab is in view, until `signal` aborts.
// Returns a function that runs it at once. Two runs never overlap.
export function poll(refresh, signal) {
  const outage = document.querySelector("#outage");
  let wake = () => {};
  let runAgainNow = false;
  (async () => {
    while (!signal.aborted) {
      runAgainNow = false;
      try {
        if (!document.hidden) await refresh();
        outage.hidden = true;
      } catch (error) {
        outage.textContent = error.message;
        outage.hidden = error.status === 401;
      }
      await new Promise((resolve) => setTimeout((wake = resolve), runAgainNow ? 0 : 1000));
    }
  })();
  return () => {
    runAgainNow = true;
    wake();
  };
}
