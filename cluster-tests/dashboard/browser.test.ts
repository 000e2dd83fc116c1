// The built dashboard, in a real browser, on Redis. The tests share one cluster, and go in this order.

import './browser/pages.js';
import './browser/sign-in.js';
import './browser/once.js';
import './browser/input.js';
import './browser/runs.js';
import './browser/grains.js';
import './browser/reading.js';
import './browser/outages.js';
