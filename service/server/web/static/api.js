// Calls to the server. Addresses are relative, so the page also works under a proxy's prefix.

export class ApiError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/** GET, or POST if there is a body. `options` are those of fetch. */
export async function send(path, body, options = {}) {
  const post = body && { method: "POST", body: JSON.stringify(body) };
  const response = await fetch(path, { ...post, ...options }).catch((error) => {
    throw error.name === "AbortError" ? error : new ApiError("Can't reach the server. Is bagrank serve running?");
  });
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({}));
  throw new ApiError(detail ?? `The server answered ${response.status}.`, response.status);
}

export const call = async (path, body, signal) => (await send(path, body, { signal })).json();

/** Start a job or join it, pass its steps to `onStep`, and return its result. */
export async function watch(path, body, onStep, signal) {
  const reader = (await send(path, body, { signal })).body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
    const lines = (rest + piece.value).split("\n");
    rest = lines.pop();
    for (const message of lines.map((line) => JSON.parse(line))) {
      if (message.detail) throw new ApiError(message.detail);
      if (message.result) return message.result;
      onStep(message);
    }
  }
  throw new ApiError("The connection to the server broke off. Try again.");
}

export const imageUrl = (id) => `api/images/${id}`;

/** The value of a call, or null if what it names does not exist. */
export const orNull = (promise) => promise.catch((error) => (error.status === 404 ? null : Promise.reject(error)));
