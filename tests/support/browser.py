"""Open pages in the real browser: Chromium and its driver, as found on PATH."""

import json
import os

from selenium import webdriver
from selenium.webdriver.common.by import By

from tests.support.cli import tool

_FLAGS = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-dev-shm-usage",
)


class Browser:
    def __init__(self, directory):
        self._directory, self._pages = directory, 0
        options = webdriver.ChromeOptions()
        options.binary_location = tool("chromium")
        for flag in (*_FLAGS, f"--user-data-dir={directory / 'profile'}"):
            options.add_argument(flag)
        if os.geteuid() == 0:
            options.add_argument("--no-sandbox")  # it will not start as root otherwise
        options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
        # Given the driver's path, selenium downloads nothing.
        self.driver = webdriver.Chrome(options, webdriver.ChromeService(tool("chromedriver")))

    def close(self):
        self.driver.quit()

    def open(self, html, *, width=1280, height=900, scheme="light"):
        self._pages += 1
        path = self._directory / f"page-{self._pages}.html"
        path.write_text(html, encoding="utf-8")
        screen = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        self.driver.get("about:blank")
        self.complaints(), self.requests()  # reading the logs empties them
        self.driver.get(path.as_uri())
        return self

    def run(self, script, *arguments):
        return self.driver.execute_script(script, *arguments)

    def find(self, selector):
        return self.driver.find_elements(By.CSS_SELECTOR, selector)

    def each(self, selector, expression):
        """The value of a JavaScript expression for each element `e` that matches."""
        script = f"return [...document.querySelectorAll(arguments[0])].map(e => {expression})"
        return self.run(script, selector)

    def texts(self, selector):
        return self.each(selector, "e.textContent")

    def visible_text(self):
        return self.run("return document.body.innerText")

    def unfold(self):
        self.each("details", "e.open = true")
        return self

    def complaints(self):
        """What the console shows, such as violations of the page's security policy."""
        return [entry["message"] for entry in self.driver.get_log("browser")]

    def requests(self):
        """The address of everything that the page asked for, itself included."""
        events = (json.loads(e["message"])["message"] for e in self.driver.get_log("performance"))
        sent = (e["params"] for e in events if e["method"] == "Network.requestWillBeSent")
        return [each["request"]["url"] for each in sent if each["documentURL"].startswith("file:")]
