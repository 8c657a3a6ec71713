// Python environments and prepared inputs, each made once and kept in the user's cache.
import { execFile } from 'node:child_process'
import { createHash } from 'node:crypto'
import { existsSync } from 'node:fs'
import { mkdir, readFile, rm, writeFile } from 'node:fs/promises'
import { homedir } from 'node:os'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'

/** bench/peers in the source tree, since the build does not copy Python or config files. */
export const sources = fileURLToPath(new URL('../../../bench/peers/', import.meta.url))

const cache = join(process.env.XDG_CACHE_HOME || join(homedir(), '.cache'), 'ortserve-bench')
const uvRequirement = 'uv==0.13.15'

export const quietEnvironment = {
  DO_NOT_TRACK: '1',
  HF_HUB_DISABLE_TELEMETRY: '1',
  NNCF_CI: '1',
  OPENVINO_TELEMETRY_OPTOUT: '1',
  ORT_DISABLE_TELEMETRY: '1',
}

export async function run(
  program: string,
  args: readonly string[],
  cwd?: string,
  variables: Readonly<Record<string, string>> = {},
): Promise<string> {
  const env = { ...process.env, ...quietEnvironment, ...variables }
  return (await promisify(execFile)(program, args, { env, cwd, maxBuffer: 2 ** 26 })).stdout
}

/** The environment for bench/peers/NAME. uv links the wheels that environments have in common. */
export async function pythonEnvironment(name: string): Promise<string> {
  const [shared, own] = [requirementsOf('shared'), requirementsOf(name)]
  const recipe = [await readFile(shared, 'utf8'), await readFile(own, 'utf8')]
  return cached(name, recipe, async (folder) => {
    const uv = await cached('uv', [uvRequirement], async (home) => {
      await run('python3', ['-m', 'venv', home])
      await run(join(home, 'bin/pip'), ['install', '--quiet', uvRequirement])
    })
    await run('python3', ['-m', 'venv', '--without-pip', folder])
    // Compiled now, so that no server's start is timed with the compiling in it.
    const install = ['pip', 'install', '--compile-bytecode', '--python', join(folder, 'bin/python')]
    await run(join(uv, 'bin/uv'), [...install, '-r', shared, '-r', own, '--overrides', own])
  })
}

/** The folder that inputs/NAME.py has filled. */
export async function preparedInputs(name: string): Promise<string> {
  const script = join(sources, 'inputs', `${name}.py`)
  return cached(name, [await readFile(script, 'utf8')], async (folder) => {
    await run(join(await pythonEnvironment('inputs'), 'bin/python'), ['-B', script, folder])
  })
}

export async function pinnedVersion(name: string, packageName: string): Promise<string> {
  const lines = (await readFile(requirementsOf(name), 'utf8')).split('\n')
  return lines.find((line) => line.split(/[[=]/)[0] === packageName)?.split('==')[1] ?? 'unknown'
}

function requirementsOf(name: string): string {
  return join(sources, name, 'requirements.txt')
}

/** An environment cannot be moved once made, so a mark tells a whole folder from a broken one. */
export async function cached(
  name: string,
  recipe: readonly string[],
  make: (folder: string) => Promise<void>,
): Promise<string> {
  const hash = createHash('sha256').update(recipe.join('\n')).digest('hex')
  const folder = join(cache, `${name}-${hash.slice(0, 12)}`)
  const mark = join(folder, '.whole')
  if (existsSync(mark)) return folder
  console.error(`Preparing ${folder}`)
  await rm(folder, { recursive: true, force: true })
  await mkdir(folder, { recursive: true })
  await make(folder)
  await writeFile(mark, '')
  return folder
}
