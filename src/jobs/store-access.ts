import { existsSync } from 'node:fs'
import { messageOf, ServeError } from '../core/errors.js'
import type { JobStore } from './job-store.js'

/** Opens the store on first use, so that a server with no jobs never loads or writes it. */
export interface StoreAccess {
  open(): Promise<JobStore>
  /** Undefined if there has never been a job. */
  openIfPresent(): Promise<JobStore | undefined>
  close(): Promise<void>
}

export function accessEmbeddedStore(folder: string): StoreAccess {
  let store: Promise<JobStore> | undefined
  const open = (): Promise<JobStore> => {
    store ??= import('./embedded-store.js')
      .then(({ EmbeddedStore }) => new EmbeddedStore(folder))
      .catch((error: unknown) => {
        store = undefined
        const detail = `${messageOf(error)}. Set state_dir to a folder that this server can write to.`
        throw new ServeError('INTERNAL', `Cannot open the job store ${folder}`, detail)
      })
    return store
  }
  return {
    open,
    openIfPresent: async () => (store !== undefined || existsSync(folder) ? open() : undefined),
    close: async () => (await store?.catch(() => undefined))?.close(),
  }
}
