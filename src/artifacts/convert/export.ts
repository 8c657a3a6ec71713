// Exports an architecture that has no graph here with Optimum, which needs Python.
import { symlink, writeFile } from 'node:fs/promises'
import { join, resolve } from 'node:path'
import { ServeError } from '../../base/core/errors.js'
import { withProgress } from '../../base/core/progress.js'
import { readSafetensors } from '../../base/formats/safetensors.js'
import type { OpenContext } from '../sources/sources.js'
import type { Config } from './family.js'
import { runPythonTool } from './python-tools.js'

/** Besides the weights: configs and vocabularies, and never code. */
export function filesForExport(paths: readonly string[]): string[] {
  return paths.filter(
    (path) => /^[^/]+\.(json|txt|model|spm)$/.test(path) && !/\.index\.json$/.test(path),
  )
}

/** Rejects, and says what to install, unless the exporter is there. */
export async function requireExporter(config: Config, context: OpenContext): Promise<void> {
  const { settings, options, shownUrl } = context
  const isTimm = config.pretrained_cfg !== undefined
  const [architecture = config.model_type] = [config.architectures ?? config.architecture].flat()
  const install = `-m pip install "optimum-onnx[onnxruntime]"${isTimm ? ' timm' : ''}`
  const modules = ['optimum.exporters.onnx', 'onnxruntime', ...(isTimm ? ['timm'] : [])]
  await runPythonTool(settings.python, 'find', { modules }, options.signal).catch(
    (error: ServeError) => {
      throw new ServeError(
        'SETUP_FAILED',
        `Only Python can export ${architecture}, the architecture of ${shownUrl}, to ONNX`,
        `${error.detail} Install the exporter with: ${settings.python.program} ${install}`,
      )
    },
  )
}

interface Export {
  readonly folder: string
  readonly config: Config
  /** The only files that the exporter may see. */
  readonly names: readonly string[]
  readonly task: string
  readonly output: string
}

export async function exportModel(
  { folder, config, names, task, output }: Export,
  context: OpenContext,
) {
  const { settings, options, shownUrl } = context
  const source = await context.makeFolder()
  await writeFile(join(source, 'config.json'), JSON.stringify(config))
  for (const name of names.filter((it) => it !== 'config.json')) {
    // This names a file that is not whole, as Python would not.
    if (name.endsWith('.safetensors')) readSafetensors(join(folder, name))
    await symlink(resolve(folder, name), join(source, name))
  }
  await withProgress(settings.onProgress, 'export', shownUrl, (report) =>
    runPythonTool(settings.python, 'export', { source, task, output }, options.signal, report),
  )
}
