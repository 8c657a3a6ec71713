import type { Candidate, Servable } from '../core/servable.js'
import type { ManagementOptions } from './management-service.js'
import { requireUnshared } from './refusals.js'
import { summarise } from './summary.js'

/** Loads a source with workers, and puts it in the place of every version of its name. */
export async function reload(name: string, url: string, options: ManagementOptions): Promise<void> {
  const { registry, workflows, intake, registrations, book, loggerFor } = options
  await registrations.requireRoom()
  const order = { name, registration: {}, startsWorkers: true }
  const candidates: [Candidate] = [await intake({ ...order, url, loadsOtherVersions: true })]
  const isNew = ({ version }: Servable): boolean => candidates.some((it) => it.version === version)
  let earlier: Servable[]
  try {
    for (const other of candidates[0].plan.files.otherVersions ?? [])
      candidates.push(await intake({ ...order, url: other, loadsOtherVersions: true }))
    earlier = registry.has(name, undefined) ? registry.versionsOf(name) : []
    for (const servable of earlier)
      if (!isNew(servable)) requireUnshared(workflows, servable, false)
  } catch (error) {
    await Promise.all(candidates.map((candidate) => candidate.discard('replaced')))
    throw error
  }
  // The next start names it again, and reads it as it is then. Other replicas need a record to go by.
  const needsRecord =
    registrations.announcer !== undefined ||
    !earlier.some((servable) => servable.status().loadedAtStartup)
  await registry.replace(candidates)
  const added = candidates.map(({ version, plan }) => {
    const status = registry.get(name, version).status()
    loggerFor(name, version).info(`Registered, ${summarise(status)}.`)
    const record = {
      ...order,
      version,
      url: plan.files.url,
      storedAs: undefined,
      handler: undefined,
    }
    return needsRecord && registrations.add({ ...record, change: {} })
  })
  const removed = earlier
    .filter((servable) => !isNew(servable))
    .flatMap(({ version }) => [
      registrations.drain('models', name, version, Promise.resolve()),
      book.versionRemoved(name, version),
    ])
  await Promise.all([...added, ...removed])
}
