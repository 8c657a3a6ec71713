import { bundlePath } from '../../base/system/package.js'
import type { EmbeddedStore } from '../embedded/embedded-jobs.js'
import { accessLmdb, type StoreAccess } from '../embedded/stores.js'

export function embeddedJobStore(
  folder: string,
  claim: () => Promise<unknown>,
): StoreAccess<EmbeddedStore> {
  return accessLmdb<EmbeddedStore>({
    folder,
    claim,
    noun: 'job store',
    contents: 'jobs',
    trialEntry: bundlePath('storage/jobs/trial-entry.js'),
    load: async () => (await import('../embedded/embedded-jobs.js')).EmbeddedStore,
  })
}
