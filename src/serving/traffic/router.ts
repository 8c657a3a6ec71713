import type { Headers } from '../../base/core/inference.js'
import type { Registry } from '../registry/registry.js'
import type { CanaryRun } from './canary-run.js'
import { drawVersion } from './split.js'

/** Says where a request goes that names a model but no version. */
export class Router {
  /** By model: the rollouts that are under way, each with the header that keeps a client in it. */
  readonly trials = new Map<
    string,
    { readonly trial: CanaryRun; readonly stickyHeader: string | undefined }
  >()

  constructor(
    private readonly registry: Registry,
    private readonly sequenceHeader: string,
  ) {}

  stickyHeaderOf(model: string): string | undefined {
    return this.trials.get(model)?.stickyHeader ?? this.registry.routesOf(model)?.stickyHeader
  }

  /** A sequence must stay on one version, whatever the client's key is. */
  keyOf(model: string, headers: Headers): string | undefined {
    const name = this.stickyHeaderOf(model)
    const key = headers[this.sequenceHeader] ?? (name === undefined ? undefined : headers[name])
    return key ? String(key) : undefined
  }

  /** Undefined for the default version. */
  versionFor(model: string, headers: Headers): string | undefined {
    const routes = this.registry.routesOf(model)
    if (routes === undefined || routes.weights.length === 0) return undefined
    const key = this.keyOf(model, headers)
    // If none with a weight has loaded, the request fails rather than go to one that has none.
    return (
      drawVersion(routes.weights, key, (it) => routes.versions.has(it)) ??
      drawVersion(routes.weights, key, () => true)
    )
  }
}
