import { bundlePath } from '../../base/system/package.js'
import { accessLmdb, type StoreAccess } from '../state/store-access.js'
import type { EmbeddedStore } from './embedded-store.js'

export function accessEmbeddedStore(
  folder: string,
  claim: () => Promise<unknown>,
): StoreAccess<EmbeddedStore> {
  return accessLmdb<EmbeddedStore>({
    folder,
    claim,
    noun: 'job store',
    contents: 'jobs',
    trialEntry: bundlePath('storage/jobs/trial-entry.js'),
    load: async () => (await import('./embedded-store.js')).EmbeddedStore,
  })
}
