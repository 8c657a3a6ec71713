import { execFile } from 'node:child_process'
import { rm, writeFile } from 'node:fs/promises'
import { basename, join, resolve } from 'node:path'
import { messageOf, ServeError } from '../core/errors.js'
import { redactUrlsIn } from '../formats/redact.js'
import { explainUnusable } from '../workers/python-interpreter.js'
import { spawnOptions } from '../workers/worker-process.js'
import type { KitOrder } from './worker-kit.js'

/** One model's own packages. */
export interface Installed {
  readonly interpreter: string
  readonly importFolders: readonly string[]
  release(): Promise<void>
}

const pipInstall = [
  '-m',
  'pip',
  'install',
  '--no-input',
  '--disable-pip-version-check',
  '--upgrade',
]
const shownErrorLines = 3

/** Into a folder of its own, so that neither the interpreter nor the model's folder is changed. */
export async function installRequirements(order: KitOrder, file: string): Promise<Installed> {
  const { spec, python, scratch, logger } = order
  const folder = await scratch.makeFolder()
  const release = (): Promise<void> => rm(folder, { recursive: true, force: true })
  const step = <Result>(what: string, work: Promise<Result>): Promise<Result> =>
    work.catch(async (error: unknown) => {
      await release()
      if (order.signal.aborted) throw new ServeError('CANCELLED', 'The install was cut short.')
      throw new ServeError(
        'SETUP_FAILED',
        `${what} failed for model ${spec.name}`,
        messageOf(error),
      )
    })

  logger.info(`Installing ${basename(file)} with pip.`)
  const { useVenv } = spec.settings
  // pip runs in the model's folder, for the wheels that the file names.
  const base = /[/\\]/.test(python.interpreter) ? resolve(python.interpreter) : python.interpreter
  const interpreter = useVenv
    ? await step('Virtual environment creation', makeVenv(order, base, folder))
    : base
  const target = useVenv ? [] : ['--target', folder]
  await step(
    'Custom pip package installation',
    run(order, interpreter, [...pipInstall, ...target, '-r', file]),
  )
  return { interpreter, importFolders: useVenv ? [] : [folder], release }
}

/** It sees the packages of `base`, pip among them, even if that is a virtual environment itself. */
async function makeVenv(order: KitOrder, base: string, folder: string): Promise<string> {
  const interpreter = join(
    folder,
    process.platform === 'win32' ? 'Scripts/python.exe' : 'bin/python',
  )
  const listSites = ['-c', 'import site; print(*site.getsitepackages(), sep="\\n")']
  await run(order, base, ['-m', 'venv', '--system-site-packages', '--without-pip', folder])
  const ownSite = await run(order, interpreter, [
    '-c',
    'import sysconfig; print(sysconfig.get_path("purelib"))',
  ])
  await writeFile(join(ownSite.trim(), 'base.pth'), await run(order, base, listSites))
  return interpreter
}

function run(
  { spec, hiddenVariables, signal }: KitOrder,
  interpreter: string,
  args: readonly string[],
): Promise<string> {
  const { env } = spawnOptions(hiddenVariables)
  const options = { cwd: spec.files.directory, env, signal, maxBuffer: Number.POSITIVE_INFINITY }
  return new Promise((resolve, reject) => {
    execFile(interpreter, args, options, (error, stdout, stderr) => {
      if (error === null) return resolve(stdout)
      const said = stderr.trim().split('\n').slice(-shownErrorLines).join(' ')
      reject(
        new Error(explainUnusable(interpreter, error.code) ?? redactUrlsIn(said || error.message)),
      )
    })
  })
}
