// `ortserve install-cuda`: downloads the providers that are too large for the npm package.
import { existsSync } from 'node:fs'
import { cp, mkdtemp, readdir, rename, rm } from 'node:fs/promises'
import { basename, dirname, join, relative } from 'node:path'
import type { Command } from 'commander'
import { messageOf, ServeError } from '../base/core/errors.js'
import { cudaProviderPath, runtimePackageFolder } from '../base/system/gpus.js'
import { type ProgramError, runProgram } from '../base/system/programs.js'
import { untilInterrupted } from './signals.js'

const help = `
It downloads from NuGet, through HTTPS_PROXY if that is set. The machine also needs an NVIDIA
driver, CUDA 13 and cuDNN 9.

Example:
  ortserve install-cuda && ortserve doctor`

export function addInstallCudaCommand(program: Command): void {
  program
    .command('install-cuda')
    .description("fetch ONNX Runtime's CUDA and TensorRT providers")
    .addHelpText('after', help)
    .action(installCuda)
}

async function installCuda(): Promise<void> {
  const platform = `${process.platform}/${process.arch}`
  if (platform !== 'linux/x64') {
    throw new ServeError(
      'SETUP_FAILED',
      `ONNX Runtime has a CUDA provider for Node on linux/x64 only, and this is ${platform}`,
      'Run "ortserve doctor" to see the providers that work here.',
    )
  }
  const folder = dirname(cudaProviderPath())
  const isInstalled = existsSync(cudaProviderPath())
  if (!isInstalled) {
    process.stdout.write('Downloading the CUDA provider. This can take some minutes.\n')
    await untilInterrupted((signal) => installThroughStaging(folder, signal))
  }
  process.stdout.write(
    `The CUDA provider is ${isInstalled ? 'already' : 'now'} in ${folder}. Run "ortserve doctor" to try it.\n`,
  )
}

/**
 * The runtime's installer writes beside its own folder, file by file. A copy of it therefore runs in
 * a staging folder, and only a whole result is moved into place.
 */
async function installThroughStaging(folder: string, signal: AbortSignal): Promise<void> {
  const runtime = runtimePackageFolder()
  const staging = await mkdtemp(join(runtime, 'bin/.staging-')).catch((error: unknown) => {
    const detail = `${messageOf(error)}. Run this as the user who installed ortserve.`
    throw new ServeError('INTERNAL', `Cannot write to ${runtime}`, detail)
  })
  try {
    await cp(join(runtime, 'script'), join(staging, 'script'), { recursive: true })
    const problem = await runInstaller(staging, signal)
    if (signal.aborted) throw new ServeError('CANCELLED', 'Stopped. Nothing was installed.')
    const staged = join(staging, relative(runtime, folder))
    const provider = basename(cudaProviderPath())
    // The installer exits with 0 if its connection is cut in the middle of the download.
    if (problem !== undefined || !existsSync(join(staged, provider))) {
      throw new ServeError(
        'DOWNLOAD_FAILED',
        `Cannot download the CUDA provider: ${problem ?? 'the download ended early'}`,
        'Nothing was installed. Check the network; behind a proxy, set HTTPS_PROXY.',
      )
    }
    // The provider goes last, because its presence is what counts as installed.
    const others = (await readdir(staged)).filter((name) => name !== provider)
    for (const name of [...others, provider]) await rename(join(staged, name), join(folder, name))
  } finally {
    await rm(staging, { recursive: true, force: true, maxRetries: 3 })
  }
}

/** Resolves with the cause, if the installer fails. */
function runInstaller(staging: string, signal: AbortSignal): Promise<string | undefined> {
  const args = [join(staging, 'script/install.js')]
  // "true" forces this platform's download. With "cuda12", the installer does nothing under npx.
  const overrides = { ONNXRUNTIME_NODE_INSTALL: 'true', TMPDIR: staging }
  const env = { ...proxyVariables(process.env), ...process.env, ...overrides }
  return runProgram(process.execPath, args, { env, signal }).then(
    () => undefined,
    (error: ProgramError) =>
      /^[ \t]*\w*Error(?: \[\w+\])?: (\S.*)$/m.exec(error.stderr)?.[1] ??
      `the installer ended with ${error.signal ?? error.code}`,
  )
}

/** The installer reads only global-agent's own names for these. */
function proxyVariables(env: NodeJS.ProcessEnv): NodeJS.ProcessEnv {
  const read = (name: string): string | undefined => env[name.toLowerCase()] || env[name]
  const proxy = read('HTTPS_PROXY') || read('HTTP_PROXY')
  if (!proxy) return {}
  return {
    GLOBAL_AGENT_HTTPS_PROXY: proxy.includes('://') ? proxy : `http://${proxy}`,
    GLOBAL_AGENT_NO_PROXY: read('NO_PROXY'),
  }
}
