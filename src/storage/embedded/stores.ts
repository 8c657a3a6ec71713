import { existsSync } from 'node:fs'
import { access, constants, statfs } from 'node:fs/promises'
import { join } from 'node:path'
import { explain, messageOf, ServeError } from '../../base/core/errors.js'
import { type ProgramError, runProgram } from '../../base/system/programs.js'

/** Opens a store on first use, so that a server with no need of it never loads or writes it. */
export interface StoreAccess<Store> {
  open(): Promise<Store>
  /** Undefined if it has never been written. */
  openIfPresent(): Promise<Store | undefined>
  close(): Promise<void>
}

export interface LmdbOptions<Store> {
  readonly folder: string
  /** For messages, as in "job store" and "jobs". */
  readonly noun: string
  readonly contents: string
  /** A module that calls `tryStore`. */
  readonly trialEntry: string
  /** Rejects if the folder is another server's. */
  claim(): Promise<unknown>
  load(): Promise<new (folder: string) => Store>
}

export function accessLmdb<Store extends { close(): Promise<void> }>(
  options: LmdbOptions<Store>,
): StoreAccess<Store> {
  const { folder, noun } = options
  let store: Promise<Store> | undefined
  const load = async (): Promise<Store> => {
    await options.claim()
    const [Kind] = await Promise.all([options.load(), tryOut(options)])
    return new Kind(folder)
  }
  const open = (): Promise<Store> => {
    store ??= load().catch((error: unknown) => {
      store = undefined
      const advice = 'Set state_dir to a folder that this server can write to, and that has room.'
      const detail = error instanceof ServeError ? explain(error) : `${messageOf(error)}. ${advice}`
      throw new ServeError('NOT_SAVED', `Cannot open the ${noun} ${folder}`, detail)
    })
    return store
  }
  return {
    open,
    openIfPresent: async () => (store !== undefined || existsSync(folder) ? open() : undefined),
    close: async () => (await store?.catch(() => undefined))?.close(),
  }
}

/** What the child process does, which opens a store before the server dares to. */
export async function tryStore(
  Kind: new (folder: string) => { readThrough(): void; close(): Promise<void> },
): Promise<void> {
  try {
    const store = new Kind(process.argv[2] ?? '')
    store.readThrough()
    await store.close()
  } catch (error) {
    process.exitCode = 1
    process.send?.(messageOf(error))
  }
}

/** LMDB maps its files into memory, so a damaged one or a full disk crashes whoever opens them. */
async function tryOut({ folder, trialEntry, contents }: LmdbOptions<unknown>): Promise<void> {
  const wasThere = existsSync(join(folder, 'data.mdb'))
  if (wasThere) await access(join(folder, 'data.mdb'), constants.W_OK)
  let problem: string | undefined
  const failure = await runProgram(process.execPath, [trialEntry, folder], {
    onMessage(message) {
      problem = String(message)
    },
  }).then(
    () => undefined,
    (error: ProgramError) => error,
  )
  if (failure === undefined) return
  const cause = problem ?? `Opening it crashed (${failure.signal ?? `exit code ${failure.code}`})`
  const disk = await statfs(folder).catch(() => undefined)
  if (disk?.bavail === 0) throw new Error('Its disk is full')
  if (!wasThere) throw new Error(cause)
  throw new ServeError(
    'NOT_SAVED',
    cause,
    `Nothing in it was changed. If it is damaged, restore the folder from a backup, or move it away to start with no ${contents}.`,
  )
}
