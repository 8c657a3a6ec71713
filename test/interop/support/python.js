// Runs Python references and clients, in virtual environments that are made once and kept in the user's cache.
import { createHash } from 'node:crypto'
import { existsSync, mkdirSync, mkdtempSync, readFileSync, rmSync, symlinkSync } from 'node:fs'
import { join } from 'node:path'
import { projectRoot, tempFolder } from '../../support/files.js'
import { cache, cached, run } from './programs.js'

export const references = join(projectRoot, 'test/interop/reference')
const excluded = join(references, 'excluded.txt')

export const referenceEnvironment = {
  HF_HUB_DISABLE_TELEMETRY: '1',
  ORT_DISABLE_TELEMETRY: '1',
  // Containers often set it, and then every process compiles PyTorch's source again.
  PYTHONDONTWRITEBYTECODE: '',
  // Test files share the cores, and these libraries' threads spin while they wait for each other.
  OMP_NUM_THREADS: '1',
  OPENBLAS_NUM_THREADS: '1',
}

/** Names what is made from these files in the cache. */
export function hashOf(...files) {
  const content = Buffer.concat(files.map((file) => readFileSync(file)))
  return createHash('sha256').update(content).digest('hex').slice(0, 16)
}

/** Runs uv, which installs packages several times faster than pip. */
export async function uv(...args) {
  const folder = await cached('uv', async (environment) => {
    await run('python3', ['-m', 'venv', environment])
    await run(join(environment, 'bin/python'), ['-m', 'pip', 'install', '--quiet', 'uv>=0.10'])
  })
  return run(join(folder, 'bin/uv'), [...args, '--no-python-downloads'])
}

export function referencePython() {
  return pythonWith(join(references, 'requirements.txt'))
}

export function quantizerPython() {
  return pythonWith(join(references, 'quantize.txt'))
}

/** The path of an interpreter that has the packages which the file `requirements` pins. */
export async function pythonWith(requirements) {
  const link = join(cache, `python-${hashOf(requirements, excluded)}`)
  const python = join(link, 'bin/python')
  if (existsSync(python)) return python

  // An environment cannot be moved. The link appears once it is whole, so test files may race for it.
  mkdirSync(cache, { recursive: true })
  const folder = mkdtempSync(`${link}-`)
  try {
    await uv('venv', '--seed', '--python', 'python3', folder)
    await uv('pip', 'install', '--python', folder, '--excludes', excluded, '-r', requirements)
    if (!existsSync(python)) rmSync(link, { force: true })
    symlinkSync(folder, link)
  } catch (error) {
    rmSync(folder, { recursive: true, force: true })
    if (!existsSync(python)) throw error
  }
  return python
}

/**
 * Runs `reference/SCRIPT FOLDER` for each `[script, files]`, on a new folder that holds the files.
 * Resolves with each folder and the `expected.json` that was left in it. One process runs them all,
 * since importing PyTorch and transformers takes longer than most of them.
 */
export async function runReferences(t, runs) {
  const folders = runs.map(([, files]) => tempFolder(t, files))
  const args = [
    join(references, 'run.py'),
    ...runs.flatMap(([script], at) => [script, folders[at]]),
  ]
  await run(await referencePython(), args, { env: referenceEnvironment })
  return folders.map((folder) => ({
    folder,
    expected: JSON.parse(readFileSync(join(folder, 'expected.json'), 'utf8')),
  }))
}

export async function runReference(t, script) {
  return (await runReferences(t, [[script]]))[0]
}
