import { notSaved, ServeError } from '../../base/core/errors.js'
import type { RecordStore } from '../../base/core/ledger.js'
import { bundlePath } from '../../base/system/package.js'
import { accessLmdb } from './store-access.js'

/** The ledger of a server that runs alone. Its folder is made with the first record. */
export function embeddedLedger(folder: string, claim: () => Promise<unknown>): RecordStore {
  const file = accessLmdb<RecordStore>({
    folder,
    claim,
    noun: 'ledger',
    contents: 'weights, ratings or deployments',
    trialEntry: bundlePath('storage/state/ledger-trial-entry.js'),
    load: async () => (await import('./ledger-file.js')).LedgerFile,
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
