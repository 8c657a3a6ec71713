import type { ModelVersion } from '../base/core/servable.js'
import type { RegistryEntry, Routes } from '../serving/registry.js'
import { noTraffic, type ServingRecord } from '../storage/serving-record.js'
import { listedVersions } from './edits.js'

/**
 * Where requests go, given the versions that can take them. What is warm goes on serving until what
 * replaces it is, as on a replica that is catching up. At a start nothing is warm, so requests wait.
 */
export function routesFor(
  record: ServingRecord,
  entryOf: (id: string) => RegistryEntry<ModelVersion> | undefined,
  before: Routes | undefined,
): Routes | undefined {
  const listed = listedVersions(record).filter(({ id, state }) => state === 'live' || entryOf(id))
  const versions = new Map<string, RegistryEntry<ModelVersion>>()
  for (const { id, version } of listed) {
    const [entry, earlier] = [entryOf(id), before?.versions.get(version)]
    const chosen = earlier?.isWarm && !entry?.isWarm ? earlier : entry
    if (chosen !== undefined) versions.set(version, chosen)
  }
  const [first] = listed
  if (first === undefined) return undefined
  const { weights, stickyHeader } = record.traffic ?? noTraffic
  const { version: defaultVersion } =
    listed.find((it) => it.version === record.defaultVersion) ?? first
  // The jobs that name no version are the unregistered default's, so new ones must name theirs.
  const mustName = weights.length === 0 && record.versions.some((it) => it.wasDefault)
  const routes: Routes = {
    listed: listed.map(({ version }) => version),
    versions,
    defaultVersion,
    stickyHeader,
    weights: mustName ? [[defaultVersion, 1]] : weights,
  }
  if (isWarm(routes) || before === undefined || !isWarm(before)) return routes
  const kept = [...before.versions].filter(([version]) => targetsOf(before).includes(version))
  return { ...before, listed: routes.listed, versions: new Map([...kept, ...versions]) }
}

/** The versions that a request which names none may go to. */
function targetsOf({ defaultVersion, weights }: Routes): string[] {
  return [defaultVersion, ...weights.filter(([, weight]) => weight > 0).map(([version]) => version)]
}

function isWarm(routes: Routes): boolean {
  return targetsOf(routes).every((it) => routes.versions.get(it)?.isWarm)
}
