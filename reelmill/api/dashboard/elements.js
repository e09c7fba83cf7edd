// Builds the page from nodes. A string only ever becomes text.

// h("a.brand", {href}, ...children). Properties are optional, and empty children are left out.
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  if (rest[0]?.constructor === Object) Object.assign(element, rest.shift());
  return fill(element, ...rest);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(2).filter((child) => child || child === 0));
  return element;
}

export const card = (title, ...children) => h("section.card", h("h2", title), ...children);

// Draws only when `inputs` differ from last time, so that focus and selection survive a refresh.
export function redraw(element, inputs, draw) {
  const now = JSON.stringify(inputs);
  if (element.drawn !== now) fill(element, draw());
  element.drawn = now;
  return element;
}

let noticeTimer;

// Wraps an event handler, so that its error is shown for ten seconds.
export const withErrorNotice = (action) => async (event) => {
  event.preventDefault();
  const notice = document.querySelector("#notice");
  notice.hidden = true;
  try {
    await action(event);
  } catch (error) {
    notice.textContent = error.message;
    notice.hidden = error.status === 401;
    clearTimeout(noticeTimer);
    noticeTimer = setTimeout(() => (notice.hidden = true), 10_000);
  }
};
