// Drives the web page in headless Chromium. `./x e2e page::` starts the cluster, and runs this.
//
// The tests share one cluster and one tab, so each builds on those before it.

import "./fleet.js";
import "./objects.js";
import "./policy.js";
import "./text.js";
import "./reach.js";
import "./access.js";
