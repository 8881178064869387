"""Chromium and Firefox, driven by Selenium. Firefox is set to the dark theme."""

import shutil
from contextlib import contextmanager, suppress

from harness import eventually
from selenium import webdriver
from selenium.common.exceptions import WebDriverException

# Firefox takes the parts of a hidden SVG for visible, but gives them no size.
VISIBLE = "e => e.checkVisibility() && e.getBoundingClientRect().width > 0"
TO_NODE = "arguments[0].closest('.pane').scrollIntoView({block: 'nearest'}); reveal(arguments[0])"
SIZES = {"laptop": (1280, 800), "phone": (390, 720)}


def program(name):
    path = shutil.which(name)
    assert path, f"{name} is missing: run .ci/tools"
    return path


@contextmanager
def launched(name):
    if name == "chromium":
        options = webdriver.ChromeOptions()
        options.add_argument("--no-sandbox")  # CI runs as root
        kind, service = webdriver.Chrome, webdriver.ChromeService(program("chromedriver"))
    else:
        options = webdriver.FirefoxOptions()
        options.set_preference("layout.css.prefers-color-scheme.content-override", 0)
        kind, service = webdriver.Firefox, webdriver.FirefoxService(program("geckodriver"))
    options.binary_location = program("chromium" if name == "chromium" else "firefox-esr")
    options.add_argument("--headless")
    options.enable_bidi = True
    with kind(options=options, service=service) as driver:
        yield Browser(driver)


class Browser:
    """Each call waits for what it needs to be visible. `trouble` collects the scripts' errors."""

    def __init__(self, driver):
        self.driver, self.trouble, self.size = driver, [], None
        self.run = driver.execute_script
        driver.script.add_javascript_error_handler(lambda error: self.trouble.append(error.text))

    def resize(self, size):
        self.size, (width, height) = size, SIZES[size]
        self.driver.browsing_context.set_viewport(
            context=self.driver.current_window_handle, viewport={"width": width, "height": height}
        )

    def open(self, address):
        self.driver.get(address if isinstance(address, str) else address.as_uri())

    def all(self, selector):
        every = "[...document.querySelectorAll(arguments[0])]"
        return self.run(f"return {every}.filter({VISIBLE})", selector) or []

    def _with(self, selector, saying, act):
        """What `act` gives for the first match. It tries again if the page moves on meanwhile."""

        def attempt():
            with suppress(WebDriverException):
                found = (e for e in self.all(selector) if not saying or saying in e.text)
                return next((act(element) for element in found), None)

        return eventually(attempt, 120)

    def find(self, selector, saying=""):
        return self._with(selector, saying, lambda element: element)

    def text(self, selector):
        return self._with(selector, "", lambda element: element.text)

    def click(self, selector, saying=""):
        def press(element):
            if element.tag_name == "g":  # Firefox and its driver both misplace an SVG group
                self.run(TO_NODE, element)
                webdriver.ActionChains(self.driver).click(element).perform()
            else:
                self.run("arguments[0].scrollIntoView({block: 'nearest'})", element)
                element.click()
            return True

        self._with(selector, saying, press)

    def fill(self, selector, text):
        field = self.find(selector)
        if field.get_attribute("type") != "file":
            field.clear()
        field.send_keys(str(text))

    def press(self, *keys):
        webdriver.ActionChains(self.driver).send_keys(*keys).perform()

    @contextmanager
    def inside(self, selector):
        self.driver.switch_to.frame(self.find(selector))
        try:
            yield
        finally:
            self.driver.switch_to.default_content()

    def on_screen(self, selector):
        """Whether its middle is in the window, with nothing over it."""
        script = """const box = arguments[0].getBoundingClientRect();
            const top = document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2);
            return arguments[0].contains(top)"""
        return self.run(script, self.find(selector))

    def check_layout(self):
        """The page does not scroll sideways, and no text is under 11 px or cut off."""
        smallest = f"""const sizes = [...document.querySelectorAll("body *")].filter({VISIBLE})
            .filter(e => !e.children.length && e.textContent.trim())
            .map(e => parseFloat(getComputedStyle(e).fontSize) * (e.getScreenCTM?.()?.a ?? 1));
            return Math.min(...sizes)"""
        assert self.run("return document.documentElement.scrollWidth <= innerWidth")
        assert self.run(smallest) >= 10.9
        cut = f"""return [...document.querySelectorAll("td, th")].filter({VISIBLE})
            .filter(e => e.scrollWidth > e.clientWidth + 1).map(e => e.textContent)"""
        assert self.run(cut) == []
