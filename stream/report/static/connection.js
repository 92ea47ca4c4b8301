// The dashboard's subscription, and an indicator of whether the page is up to date.

const RETRY_MILLISECONDS = 1000;
const STALE_MILLISECONDS = 6000; // the server sends an event at least every second, except while it builds a view
const RECONNECT_MILLISECONDS = 30000; // a connection can be lost without an error

class LiveConnection {
  /** `handlers` maps the name of an event to a function of its data. */
  constructor(getUrl, handlers) {
    Object.assign(this, { getUrl, handlers, indicator: h("span"), lastEventTime: new Date() });
    this.indicator.role = "status";
  }

  connect() {
    this.source?.close();
    clearTimeout(this.staleTimer);
    clearTimeout(this.reconnectTimer);
    if (document.hidden) return; // a browser allows only six connections to one server
    this.source = new EventSource(this.getUrl());
    for (const [name, handle] of Object.entries({ ...this.handlers, heartbeat: () => {} })) {
      this.source.addEventListener(name, (event) => {
        this.lastEventTime = new Date();
        this.setStatus("Live", true);
        this.restartTimers(RECONNECT_MILLISECONDS);
        handle(JSON.parse(event.data));
      });
    }
    this.source.onerror = () => {
      // An EventSource does not reconnect after any status but 200, as from a proxy during a restart.
      this.source.close();
      this.setStatus("Reconnecting…", false);
      this.restartTimers(RETRY_MILLISECONDS);
    };
    this.restartTimers(RECONNECT_MILLISECONDS);
  }

  restartTimers(reconnectMilliseconds) {
    clearTimeout(this.staleTimer);
    clearTimeout(this.reconnectTimer);
    const staleText = `Stale: no response since ${this.lastEventTime.toISOString().slice(11, 19)} UTC`;
    this.staleTimer = setTimeout(() => this.setStatus(staleText, false), STALE_MILLISECONDS);
    this.reconnectTimer = setTimeout(() => this.connect(), reconnectMilliseconds);
  }

  setStatus(text, isLive) {
    if (text === this.indicator.textContent) return;
    setChildren(this.indicator, createLegendItem("dot", isLive ? "good" : "alert", text));
    document.body.classList.toggle("stale", !isLive);
  }
}
