// Which of a user's files a loaded model or workflow was made from.
import { dirname, extname, isAbsolute, join, relative } from 'node:path'
import { listExtraFiles } from '../artifacts/archive/file-list.js'
import { manifestPath, workflowManifestPath } from '../artifacts/archive/manifest.js'
import { configName } from '../base/config/model-config.js'
import { scriptExtensions } from '../base/core/model-package.js'
import type { ModelPlan, Servable } from '../base/core/servable.js'
import { isInside } from '../base/formats/paths.js'
import { listImports } from '../serving/models/handler-bundle.js'
import { listSources, originOf, type WatchSettings } from '../serving/models/source-files.js'
import { Workflow } from '../serving/workflows/workflow.js'

const configNames = ['-', '_'].flatMap((it) => [`model${it}config.yaml`, `model${it}config.yml`])

/** Gives paths, some of which may not exist. It is cheap, and finds Python files as they are added. */
export type ListFiles = () => Promise<string[]>

/** Follows the handlers' imports as they are on disk now, even if those do not compile. */
export async function findWatchedFiles(
  servable: Servable,
  extraFiles: readonly string[],
  settings: WatchSettings,
): Promise<ListFiles> {
  const lists =
    servable instanceof Workflow
      ? await filesOfWorkflow(servable, settings)
      : [await filesOfModel(servable.first.plan, extraFiles, settings)]
  return async () => {
    const paths = (await Promise.all(lists.map((list) => list()))).flat()
    return paths.filter((path) => isOwn(path, settings))
  }
}

/** What was unpacked or downloaded is not the user's to edit. */
function isOwn(path: string, { ignored }: WatchSettings): boolean {
  return !ignored.some((folder) => isInside(folder, path))
}

async function filesOfModel(
  { files, handler, handlerKind, script }: ModelPlan,
  extraFiles: readonly string[],
  settings: WatchSettings,
): Promise<ListFiles> {
  const folder = files.origin?.directory ?? files.directory
  const paths = [files.configFile, files.tritonConfigFile].flatMap((it) =>
    it === undefined ? [] : originOf(files, it),
  )
  if (handlerKind === 'built-in') return async () => paths
  paths.push(...[manifestPath, ...configNames].map((name) => join(folder, name)))
  if (isAbsolute(handler)) paths.push(handler.replace(/:\w+$/, ''))
  if (script !== undefined) {
    const source = originOf(files, script)
    const imported = isOwn(source, settings) ? await listImports(source) : []
    // An import finds the model's files and the extra ones as if the handler lay beside them.
    const beside = imported.map((it) => join(dirname(script), relative(dirname(source), it)))
    const staged = beside.map((it) => originOf(files, it)).filter((it) => !imported.includes(it))
    for (const path of staged.filter((it) => isOwn(it, settings)))
      paths.push(...(await listImports(path)))
    paths.push(...imported)
  }
  const isPython = handlerKind === 'python'
  const isSource = (name: string): boolean =>
    configName.test(name) || (isPython ? ['.py'] : scriptExtensions).includes(extname(name))
  const hasModules = isPython && !files.isBare && isOwn(folder, settings)
  return async () => {
    // One by one, since an editor may have moved one away.
    const extras = await Promise.all(extraFiles.map((it) => listExtraFiles([it]).catch(() => [])))
    return [
      ...paths,
      ...extras
        .flatMap((list) => [...list])
        .flatMap(([name, path]) => (isSource(name) ? path : [])),
      ...(hasModules ? await listSources(folder, /\.py$/, settings) : []),
    ]
  }
}

/** All the code and YAML in its folder, since a spec that does not load may name any of it. */
async function filesOfWorkflow(workflow: Workflow, settings: WatchSettings): Promise<ListFiles[]> {
  const { directory, handlerFile, spec } = workflow.files
  const models = [...workflow.ownModels.values()].filter(
    (model) => model.status().functionName === undefined,
  )
  const lists = await Promise.all(models.map(({ plan }) => filesOfModel(plan, [], settings)))
  if (!isOwn(directory, settings)) return lists
  const specFiles = spec.nodes.map(({ origin }) => origin.replace(/:\d+$/, ''))
  const paths = [workflowManifestPath, ...specFiles].map((name) => join(directory, name))
  if (handlerFile !== undefined) paths.push(...(await listImports(handlerFile)))
  const sources = /\.([cm]?[jt]s|py|ya?ml)$/
  return [...lists, async () => paths, () => listSources(directory, sources, settings)]
}
