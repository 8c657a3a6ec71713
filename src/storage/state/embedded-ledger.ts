import { notSaved, ServeError } from '../../base/core/errors.js'
import { bundlePath } from '../../base/system/package.js'
import { accessLmdb } from '../embedded/stores.js'
import type { RecordStore } from '../record-store.js'
import { notSaved } from '../state-folder.js'

/** The ledger of a server that runs alone. Its folder is made with the first record. */
export function embeddedRecordStore(folder: string, claim: () => Promise<unknown>): RecordStore {
  const file = accessLmdb<RecordStore>({
    folder,
    claim,
    noun: 'ledger',
    contents: 'weights, ratings or deployments',
    trialEntry: bundlePath('storage/state/ledger-trial-entry.js'),
    load: async () => (await import('../embedded/embedded-records.js')).LedgerFile,
  })
  return {
    get: async (address) => (await file.openIfPresent())?.get(address),
    list: async (shelf) => (await file.openIfPresent())?.list(shelf) ?? [],
    transact: async (addresses, change) =>
      (await file.open()).transact(addresses, change).catch((error: unknown) => {
        throw error instanceof ServeError ? error : notSaved('Nothing changed', folder, error)
      }),
    close: file.close,
  }
}
