import { sum } from '../../base/core/collections.js'
import type { Headers } from '../../base/core/inference.js'
import type { Weights } from '../../storage/serving-record.js'
import type { Registry } from '../registry.js'
import type { CanaryRun } from './canary-run.js'

/** Picks the version for a request that names none, by its model's traffic weights. */
export class Router {
  /** By model: the rollouts in progress, each with the header that keeps a client in it. */
  readonly canaries = new Map<
    string,
    { readonly canary: CanaryRun; readonly stickyHeader: string | undefined }
  >()

  constructor(
    private readonly registry: Registry,
    private readonly sequenceHeader: string,
  ) {}

  stickyHeaderOf(model: string): string | undefined {
    return this.canaries.get(model)?.stickyHeader ?? this.registry.routesOf(model)?.stickyHeader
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
    if (routes === undefined) return undefined
    const key = this.keyOf(model, headers)
    // If none with a weight has loaded, the request fails rather than go to one that has none.
    return (
      drawVersion(routes.weights, key, (it) => routes.versions.has(it)) ??
      drawVersion(routes.weights, key, () => true)
    )
  }
}

/** A number between 0 and 1. It is the same for the same key and salt, and random with no key. */
export function bucketOf(key: string | undefined, salt: string): number {
  if (key === undefined) return Math.random()
  // FNV-1a, and then MurmurHash3's last step, without which keys such as user-1 and user-2 hash alike.
  const text = `${salt}\n${key}`
  let hash = 0x811c9dc5
  for (let at = 0; at < text.length; at++) hash = Math.imul(hash ^ text.charCodeAt(at), 0x01000193)
  hash = Math.imul(hash ^ (hash >>> 16), 0x85ebca6b)
  hash = Math.imul(hash ^ (hash >>> 13), 0xc2b2ae35)
  return (((hash ^ (hash >>> 16)) >>> 0) + 0.5) / 2 ** 32
}

/**
 * Weighted rendezvous hashing: when a version's weight grows, keys move only to that version.
 * Undefined if no version with a weight is `available`.
 */
export function drawVersion(
  weights: Weights,
  key: string | undefined,
  isAvailable: (version: string) => boolean,
): string | undefined {
  let chosen: string | undefined
  let best = 0
  for (const [version, weight] of weights) {
    const score = weight / -Math.log(bucketOf(key, version) || 0.5)
    if (score <= best || !isAvailable(version)) continue
    chosen = version
    best = score
  }
  return chosen
}

/** Each version's share of the requests that name none. */
export function percentsOf(weights: Weights, defaultVersion: string): Weights {
  const live = weights.filter(([, weight]) => weight > 0)
  const total = sum(live.map(([, weight]) => weight))
  return total === 0
    ? [[defaultVersion, 100]]
    : live.map(([it, weight]) => [it, (100 * weight) / total])
}
