import { constants, copyFile, link, mkdir } from 'node:fs/promises'
import { basename, dirname, join, relative, sep } from 'node:path'
import { ServeError } from '../../base/core/errors.js'
import { hasOwnHandler } from '../../base/core/model-package.js'
import { isInside } from '../../base/formats/paths.js'
import { orNoRoom } from '../archive/disk.js'
import { listExtraFiles, listFolder } from '../archive/file-list.js'
import { isFolder, resolveLinks } from '../archive/paths.js'
import type { FoundModel, Opening } from './opening.js'
import {
  chooseConfig,
  findDataFilesElsewhere,
  listSideFiles,
  requireReadableConfig,
} from './side-files.js'

/**
 * Lays a model out afresh in a scratch folder when it cannot be served where it is: because extra
 * files, or its own from another folder, must lie in its folder, or because ONNX Runtime would refuse its linked data files.
 */
export async function stageIfNeeded(model: FoundModel, opening: Opening): Promise<FoundModel> {
  const { extraFiles = [], sharesFlags } = opening.options
  const extras = await listExtraFiles(sharesFlags && hasOwnHandler(model) ? [] : extraFiles)
  const moved = await findDataFilesElsewhere(model)
  const isLaidOut = extras.size + moved.size === 0 && !(await hasDataLinkedOutside(model))
  if (isLaidOut && !(await needsRealPaths(model))) return model

  const nameOf = (path: string): string => relative(model.directory, path).replaceAll(sep, '/')
  const listed = await (model.isBare ? listSideFiles : listFolder)(model.directory)
  const files = new Map([...listed, ...moved])
  // A Triton model's config may lie above its version folder, and is read from there.
  const isOwn = (path: string | undefined): path is string =>
    path !== undefined && isInside(model.directory, path)
  for (const path of [model.modelFile, model.configFile, ...dataPaths(model)]) {
    if (isOwn(path)) files.set(nameOf(path), path)
  }
  const extraConfig = chooseConfig([...extras.keys()].filter((name) => !name.includes('/')))
  // Among several models, nothing says which one an extra file was meant for.
  for (const [name, path] of sharesFlags ? extras : []) {
    const own = name === extraConfig ? model.configFile : files.get(name)
    if (own === undefined || (await resolveLinks(own)) === (await resolveLinks(path))) continue
    throw new ServeError(
      'USAGE',
      `--extra-files would replace the ${basename(own)} that ${opening.shownUrl} has`,
      'Put each file beside the model that it is for, or serve that model alone.',
    )
  }

  const directory = await opening.makeFolder()
  // Merged first: writing an extra over a hard link would change the user's own file.
  for (const [name, path] of new Map([...files, ...extras])) {
    opening.options.signal?.throwIfAborted()
    await linkOrCopy(await resolveLinks(path), join(directory, name)).catch((error: unknown) => {
      throw orNoRoom(error, name, { folder: directory, setting: 'state_dir' })
    })
  }
  const staged = (path: string | undefined) => (isOwn(path) ? join(directory, nameOf(path)) : path)
  return {
    ...model,
    directory,
    modelFile: staged(model.modelFile),
    configFile: extraConfig
      ? await requireReadableConfig(join(directory, extraConfig))
      : staged(model.configFile),
  }
}

function dataPaths({ modelFile, companions }: FoundModel): string[] {
  return modelFile === undefined ? [] : companions.map((name) => join(dirname(modelFile), name))
}

async function hasDataLinkedOutside(model: FoundModel): Promise<boolean> {
  if (model.modelFile === undefined) return false
  const folder = await resolveLinks(dirname(model.modelFile))
  for (const path of dataPaths(model)) {
    if (!isInside(folder, await resolveLinks(path))) return true
  }
  return false
}

/** ONNX Runtime opens data files, and Node packages, by real paths. Below `/proc/PID/root` there are none. */
async function needsRealPaths({ directory, companions, isBare }: FoundModel): Promise<boolean> {
  const hasData = companions.some((name) => !name.endsWith('.onnx'))
  const hasPackages = !isBare && (await isFolder(join(directory, 'node_modules')))
  return (hasData || hasPackages) && isInside('/proc', await resolveLinks(directory))
}

async function linkOrCopy(source: string, destination: string): Promise<void> {
  await mkdir(dirname(destination), { recursive: true })
  const flags = constants.COPYFILE_EXCL | constants.COPYFILE_FICLONE
  await link(source, destination).catch(() => copyFile(source, destination, flags))
}
