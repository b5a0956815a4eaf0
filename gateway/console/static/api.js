// Calls to the gateway, with the admin key of this tab.

const KEY = "qualm-admin-key";

export class ApiError extends Error {
  constructor(status, body) {
    const error = (Array.isArray(body) ? body[0] : body)?.error ?? body; // Gemini wraps its error in a list
    const message = error?.message ?? error;
    super(typeof message === "string" ? message : `The reply had status ${status} and no explanation.`);
    this.status = status;
    this.code = error?.code;
    this.uncertainty = error?.uncertainty;
  }

  get refusesAdmin() {
    return this.code === "invalid_admin_key" || this.code === "no_admin_keys";
  }
}

export const adminKey = {
  get: () => sessionStorage.getItem(KEY),
  set: (key) => sessionStorage.setItem(KEY, key),
  forget: () => sessionStorage.removeItem(KEY),
};

/** Gives the response if it is a success. Paths are relative, so that the console works under a prefix. */
export async function send(path, { method = "GET", query, body, key = adminKey.get(), headers, signal } = {}) {
  if (key && !/^[!-~]+$/.test(key)) {
    throw new ApiError(0, { code: "odd_key", message: "A key has no spaces or accents. Paste it again." });
  }
  const options = { method, signal, headers: { ...headers, ...(key && { authorization: `Bearer ${key}` }) } };
  if (body) {
    options.body = JSON.stringify(body);
    options.headers["content-type"] = "application/json";
  }
  const response = await fetch(path + queryString(query), options).catch((error) => {
    throw signal?.aborted ? error : unreachable();
  });
  if (!response.ok) throw new ApiError(response.status, await response.json().catch(() => null));
  return response;
}

export async function call(path, options) {
  try {
    return await (await send(path, options)).json();
  } catch (error) {
    if (error.refusesAdmin && path !== "admin/session") dispatchEvent(new Event("key-refused"));
    throw error;
  }
}

export function saveLabel(id, hallucinated) {
  return call(`v1/uncertainty/${encodeURIComponent(id)}/feedback`, { method: "POST", body: { hallucinated } });
}

export function unreachable() {
  const message = "The connection to the gateway failed. Check that it is running, then try again.";
  return new ApiError(0, { code: "unreachable", message });
}

export function queryString(query = {}) {
  const set = Object.entries(query).filter(([, value]) => value != null && value !== "");
  return set.length ? `?${new URLSearchParams(set)}` : "";
}
