// Calls to the API. Addresses are relative, so that a proxy may serve it under any path.

export const events = new EventTarget();

export const token = {
  get: () => sessionStorage.getItem("reelmill.token") ?? "",
  set: (value) => sessionStorage.setItem("reelmill.token", value),
};

const UNREACHABLE = "The server cannot be reached.";
const authorization = () => (token.get() ? { Authorization: `Bearer ${token.get()}` } : {});

function refusal(status, body) {
  if (status === 401) events.dispatchEvent(new Event("unauthorized"));
  const message = body?.error?.message ?? (status ? `The server answered ${status}.` : UNREACHABLE);
  return Object.assign(new Error(message), { status });
}

export async function request(path, options = {}) {
  const headers = { ...authorization(), ...options.headers };
  const response = await fetch(`v1/${path}`, { ...options, headers }).catch(() => {
    throw refusal(0);
  });
  if (!response.ok) throw refusal(response.status, await response.json().catch(() => null));
  return response;
}

export const get = async (path) => (await request(path)).json();

export async function post(path, value) {
  const body = value && { body: JSON.stringify(value), headers: { "Content-Type": "application/json" } };
  return (await request(path, { method: "POST", ...body })).json();
}

// Not fetch, which does not tell how far an upload has come.
export function upload(file, spec, onProgress) {
  const form = new FormData();
  form.append("spec", JSON.stringify(spec));
  form.append("file", file);
  return new Promise((resolve, reject) => {
    const call = new XMLHttpRequest();
    call.open("POST", "v1/jobs");
    call.responseType = "json";
    for (const header of Object.entries(authorization())) call.setRequestHeader(...header);
    call.upload.onprogress = (event) => onProgress(event.loaded / event.total);
    call.onloadend = () =>
      call.status === 202 ? resolve(call.response) : reject(refusal(call.status, call.response));
    call.send(form);
  });
}

// Runs `refresh` every second while the tab is in view, until `signal` aborts.
// Gives a function that runs it at once. Two runs never overlap.
export function poll(refresh, signal) {
  const outage = document.querySelector("#outage");
  let wake = () => {};
  let hurried = false;
  (async () => {
    while (!signal.aborted) {
      hurried = false;
      try {
        if (!document.hidden) await refresh();
        outage.hidden = true;
      } catch (error) {
        outage.textContent = error.message;
        outage.hidden = error.status === 401;
      }
      await new Promise((resolve) => setTimeout((wake = resolve), hurried ? 0 : 1000));
    }
  })();
  return () => {
    hurried = true;
    wake();
  };
}
