// The frame of the page, and which view is in it.
import { readAddress, updateView, view } from "address";
import { fill, h, isTyping } from "dom";
import { date } from "format";
import { runList } from "run_list";
import { runPage } from "run_page";
import { report, useReport } from "source";
import { Timeline } from "timeline";
import { choice } from "widgets";

const THEMES = { "": "Auto", light: "Light", dark: "Dark" };

export function start(given) {
  useReport(given);
  readAddress();
  if (report?.is_bare) return document.body.append(h("main.bare", new Timeline(report.run, new AbortController().signal).element));

  const main = h("main");
  let controller = new AbortController();
  const show = () => {
    controller.abort();
    controller = new AbortController();
    const run = report?.run ?? view.run;
    fill(main, run ? runPage(run, controller.signal) : runList(controller.signal));
  };
  const theme = view.theme in THEMES ? view.theme : "";
  document.documentElement.style.colorScheme = theme;
  document.body.append(topBar(theme), main);
  window.onpopstate = () => {
    readAddress();
    updateView({ theme: document.documentElement.style.colorScheme });
    show();
  };
  document.addEventListener("keydown", (event) => {
    if (event.key !== "/" || isTyping(event)) return;
    event.preventDefault();
    document.querySelector("input[type=search]")?.focus();
  });
  show();
}

function topBar(theme) {
  const setTheme = (chosen) => {
    document.documentElement.style.colorScheme = chosen;
    updateView({ theme: chosen });
  };
  return h("header.top",
    h(report ? "span.brand" : "a.brand", { href: "#" }, h("span.dial"), "Tachograph"),
    report ? h("span.faint", `Report of ${date(report.made_at)}`) : h("a", { href: "#" }, "All runs"),
    h("span.faint.when-paused", "Updates wait while text is selected."),
    choice("Theme", THEMES, theme, setTheme));
}
