// A caller's routes. One that is idle is only a cached address, and may be forgotten.

import { isSystemType } from '#core';
import { Route } from './call.js';

const IDLE_ROUTES_MAX = 50_000;

export class RouteTable {
  readonly #byType = new Map<string, Map<string, Route>>();
  #count = 0;
  #sweepAtCount = IDLE_ROUTES_MAX;

  get(type: string, key: string): Route {
    return this.#byType.get(type)?.get(key) ?? this.#add(type, key);
  }

  forgetIfIdle(route: Route): void {
    if (route.callCount > 0 || route.isFlushing) return;
    const routes = this.#byType.get(route.type);
    if (routes?.get(route.key) !== route) return;
    routes.delete(route.key);
    this.#count -= 1;
  }

  #add(type: string, key: string): Route {
    if (this.#count >= this.#sweepAtCount) this.#sweep();
    let routes = this.#byType.get(type);
    if (routes === undefined) {
      routes = new Map();
      this.#byType.set(type, routes);
    }
    const route = new Route(type, key);
    route.isTransient = isSystemType(type);
    routes.set(key, route);
    this.#count += 1;
    return route;
  }

  #sweep(): void {
    for (const [type, routes] of this.#byType) {
      for (const route of routes.values()) this.forgetIfIdle(route);
      if (routes.size === 0) this.#byType.delete(type);
    }
    this.#sweepAtCount = this.#count * 2 + IDLE_ROUTES_MAX;
  }
}
