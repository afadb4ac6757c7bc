// Where answers come from: the server, or in a report those that it embeds.

export let report = null;

const token = new URLSearchParams(location.search).get("token");
const NO_SERVER = "The server does not answer. Is `tacho ui` still running?";
let plotly = null;

export function useReport(given) {
  report = given;
}

/** The answer at `path`, below /page/runs. Throws an Error whose message is for the user. */
export async function get(path, parameters = {}, signal = undefined) {
  if (report) return embedded(path, parameters);
  const query = Object.entries(parameters).flatMap(([name, values]) =>
    [values].flat().filter((value) => value !== undefined && value !== null).map((value) => [name, value]));
  return request(`${path}?${new URLSearchParams(query)}`, { signal });
}

export function post(path, body) {
  return request(path, { method: "POST", body: JSON.stringify(body) });
}

/** Reading plotly.js takes a second, which only the timeline should wait for. */
export function loadPlotly() {
  plotly ??= new Promise((resolve, reject) => {
    const script = document.createElement("script");
    const src = report ? URL.createObjectURL(new Blob([report.plotly])) : `plotly.js?${new URLSearchParams({ token })}`;
    const onerror = () => {
      plotly = null;
      reject(new Error(NO_SERVER));
    };
    document.head.append(Object.assign(script, { nonce: document.querySelector("script[nonce]").nonce, src, onload: resolve, onerror }));
  });
  return plotly;
}

export const pathOf = (run) => `/${encodeURIComponent(run)}`;

async function request(path, options) {
  const headers = { authorization: `Bearer ${token}`, "content-type": "application/json" };
  const response = await fetch(`page/runs${path}`, { ...options, headers }).catch(() => {
    throw new Error(NO_SERVER);
  });
  if (response.ok) return response.json();
  const detail = response.headers.get("content-type") === "application/json" ? (await response.json()).detail : await response.text();
  const message = Array.isArray(detail) ? detail.map((fault) => `${fault.loc.at(-1)}: ${fault.msg}`).join("; ") : detail;
  throw Object.assign(new Error(message), { isClientError: response.status < 500, isMissing: response.status === 404 });
}

function embedded(path, parameters) {
  const found = report.embedded.find((each) =>
    pathOf(report.run) + each.path === path &&
    Object.entries(each.parameters).every(([name, value]) => parameters[name] === value));
  if (!found || found.error) throw new Error(found?.error ?? "This is not in the report. `tacho ui` shows all of a run.");
  return found.body;
}
