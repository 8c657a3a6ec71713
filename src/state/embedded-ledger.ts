import { messageOf, ServeError } from '../core/errors.js'
import type { Ledger } from '../core/ledger.js'
import { accessLmdb } from './store-access.js'

/** The ledger of a server that runs alone. Its folder is made with the first record. */
export function embeddedLedger(folder: string, claim: () => Promise<unknown>): Ledger {
  const file = accessLmdb<Ledger>({
    folder,
    claim,
    noun: 'ledger',
    contents: 'weights, ratings or deployments',
    trialEntry: new URL('./ledger-trial-entry.js', import.meta.url),
    load: async () => (await import('./ledger-file.js')).LedgerFile,
  })
  return {
    get: async (address) => (await file.openIfPresent())?.get(address),
    list: async (shelf) => (await file.openIfPresent())?.list(shelf) ?? [],
    transact: async (addresses, change) =>
      (await file.open()).transact(addresses, change).catch((error: unknown) => {
        if (error instanceof ServeError) throw error
        const detail = `${messageOf(error)}. Make room on that disk, or move state_dir.`
        throw new ServeError(
          'NOT_SAVED',
          `Nothing changed, because ${folder} cannot be written`,
          detail,
        )
      }),
    close: file.close,
  }
}
