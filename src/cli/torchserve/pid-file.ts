// TorchServe's pid file, which tells --start and --stop whether a server runs.
import { readFileSync, rmSync, writeFileSync } from 'node:fs'
import { basename, join, resolve } from 'node:path'
import { messageOf, ServeError, systemCodeOf } from '../../base/core/errors.js'
import { isFolderSync } from '../../base/system/files.js'
import { inspectProcess } from '../../base/system/processes.js'

export const serverClass = 'org.pytorch.serve.ModelServer'

const alreadyRunning =
  'TorchServe is already running, please use torchserve --stop to stop TorchServe.'

export interface RunningServer {
  readonly pid: number
  readonly birth: string
  /** It is TorchServe itself. */
  readonly isJvm: boolean
}

/** In Python's order, which is not Node's. */
function tempFolder(): string {
  const { TMPDIR, TEMP, TMP } = process.env
  return resolve([TMPDIR, TEMP, TMP].find((it) => it && isFolderSync(it)) ?? '/tmp')
}

const pidFile = (): string => join(tempFolder(), '.model_server.pid')

/** Scripts expect the number alone in the pid file, so what tells its process apart lies beside it. */
const birthFile = (pid: number): string => join(tempFolder(), `.model_server.${pid}.birth`)

/** The server that the pid file names. A file that names any other process, or none, is removed. */
export async function findServer(): Promise<RunningServer | undefined> {
  const text = read(pidFile())
  if (text === undefined) return undefined
  const pid = Number(text)
  const found = Number.isInteger(pid) && pid > 0 ? await inspectProcess(pid) : undefined
  if (found !== undefined) {
    const { birth, args } = found
    const isJvm = basename(args[0] ?? '') === 'java' && args.includes(serverClass)
    if (isJvm || read(birthFile(pid)) === birth) return { pid, birth, isJvm }
  }
  process.stdout.write('Removing orphan pid file.\n')
  removePidFile(pid)
  return undefined
}

export async function requireNoServer(): Promise<void> {
  if ((await findServer()) !== undefined) throw new StartError(alreadyRunning)
}

/** Names this process in the pid file. Returns the function that undoes it. */
export async function claimPidFile(): Promise<() => void> {
  const { pid } = process
  try {
    rmSync(birthFile(pid), { force: true })
    writeFileSync(birthFile(pid), (await inspectProcess(pid))?.birth ?? '', { flag: 'wx' })
    writeFileSync(pidFile(), String(pid), { flag: 'wx' })
  } catch (error) {
    if (systemCodeOf(error) !== 'EEXIST') throw pidFileError(error)
    rmSync(birthFile(pid), { force: true })
    throw new StartError(alreadyRunning)
  }
  return () => removePidFile(pid)
}

/** Leaves the file of a server that has started since. */
export function removePidFile(pid: number): void {
  const text = read(pidFile())
  try {
    if (text !== undefined && Object.is(Number(text), pid)) rmSync(pidFile(), { force: true })
    rmSync(birthFile(pid), { force: true })
  } catch (error) {
    throw pidFileError(error)
  }
}

function read(path: string): string | undefined {
  try {
    return readFileSync(path, 'utf8')
  } catch (error) {
    if (systemCodeOf(error) === 'ENOENT') return undefined
    throw pidFileError(error)
  }
}

function pidFileError(error: unknown): ServeError {
  const detail = `${messageOf(error)}. Set TEMP to a folder of your own, or use "ortserve serve".`
  return new ServeError('INVALID_CONFIG', `Cannot keep the pid file ${pidFile()}`, detail)
}

/** A reason not to start that `torchserve` has too. Scripts look for its words on standard output. */
export class StartError extends Error {}
