// Whether a spec may start, and as which version.

import { isAllowed } from '../../artifacts/sources/sources.js'
import { ServeError } from '../../base/core/errors.js'
import { isS3Url } from '../../base/formats/paths.js'
import type { Spec } from './spec.js'
import type { DeployDependencies } from './stage.js'

export function requireAllowedStore({ store }: Spec, allowedUrls: readonly RegExp[]): void {
  if (store === undefined) return
  const url = URL.canParse(store) ? new URL(store) : undefined
  const isFolder = url?.protocol === 'file:' && url.host === ''
  if (url === undefined || !(isFolder || (isS3Url(store) && /^s3:\/\/[\w.-]+(\/|$)/i.test(store))))
    throw new ServeError('BAD_REQUEST', 'store must be a folder, or s3://BUCKET/PREFIX')
  // A pattern for what lies in a folder is meant for the folder too.
  if (isAllowed(new URL(url.href.replace(/\/*$/, '/')), allowedUrls)) return
  throw new ServeError(
    'BAD_REQUEST',
    `The store ${store} does not match any allowed URL(s)`,
    'Add a pattern for it to allowed_urls.',
  )
}

/** The spec's version, or else the next whole number. `used` are those of earlier deployments that went live. */
export function chooseVersion(
  spec: Spec,
  used: readonly string[],
  { registry, registrar, traffic }: DeployDependencies,
): string {
  const [scorer, scorerVersion] = spec.score?.scorer?.split('/') ?? []
  if (scorer !== undefined && !registry.has(scorer, scorerVersion))
    throw new ServeError(
      'BAD_REQUEST',
      `The scorer ${spec.score?.scorer} is not served`,
      'Register it first, or name another.',
    )
  const standings = traffic.standings(spec.name)
  const numbers = [...used, ...standings.map((it) => it.version)].map((it) =>
    Number(/^v?(\d{1,15})(?!\d)/.exec(it)?.[1] ?? 0),
  )
  const version = spec.version ?? `${Math.max(0, ...numbers) + 1}.0`
  const isTaken = registry.has(spec.name, version)
  if (isTaken || standings.some((it) => it.version === version && it.battles > 0)) {
    const message = `Version ${version} of ${spec.name} ${isTaken ? 'is already registered' : 'has been rated before'}`
    throw new ServeError(
      'CONFLICT',
      message,
      'Give a new version, or leave it out to get the next number.',
    )
  }
  registrar.requireFree({ kind: 'model', name: spec.name }, version)
  return version
}
