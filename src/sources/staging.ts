import { constants, copyFile, link, mkdir, realpath } from 'node:fs/promises'
import { basename, dirname, join, relative, sep } from 'node:path'
import { orNoRoom } from '../archive/disk.js'
import { listExtraFiles, listFolder } from '../archive/file-list.js'
import { ServeError } from '../core/errors.js'
import { hasOwnHandler } from '../core/model-package.js'
import { isInside } from '../formats/paths.js'
import type { FoundModel, Opening } from './opening.js'
import { chooseConfig, listSideFiles, requireReadableConfig } from './side-files.js'

/**
 * Lays a model out afresh in a scratch folder when it cannot be served where it is: because extra
 * files must lie beside it, or because ONNX Runtime would refuse its linked data files.
 */
export async function stageIfNeeded(model: FoundModel, opening: Opening): Promise<FoundModel> {
  const { extraFiles = [], sharesFlags } = opening.options
  const extras = await listExtraFiles(sharesFlags && hasOwnHandler(model) ? [] : extraFiles)
  if (extras.size === 0 && !(await hasDataLinkedOutside(model))) return model

  const nameOf = (path: string): string => relative(model.directory, path).replaceAll(sep, '/')
  const files = await (model.isBare ? listSideFiles : listFolder)(model.directory)
  // A Triton model's config may lie above its version folder, and is read from there.
  const isOwn = (path: string | undefined): path is string =>
    path !== undefined && isInside(model.directory, path)
  for (const path of [model.modelFile, model.configFile, ...dataPaths(model)]) {
    if (isOwn(path)) files.set(nameOf(path), path)
  }
  const extraConfig = chooseConfig([...extras.keys()].filter((name) => !name.includes('/')))
  if (sharesFlags) {
    for (const [name, path] of extras)
      await refuseReplacing(
        name === extraConfig ? model.configFile : files.get(name),
        path,
        opening,
      )
  }

  const directory = await opening.makeFolder()
  // Merged first: writing an extra over a hard link would change the user's own file.
  for (const [name, path] of new Map([...files, ...extras])) {
    opening.options.signal?.throwIfAborted()
    await linkOrCopy(await realpath(path), join(directory, name)).catch((error: unknown) => {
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

/** Among several models, nothing says which one an extra file was meant for. */
async function refuseReplacing(
  own: string | undefined,
  extra: string,
  { shownUrl }: Opening,
): Promise<void> {
  if (own === undefined || (await realpath(own)) === (await realpath(extra))) return
  throw new ServeError(
    'USAGE',
    `--extra-files would replace the ${basename(own)} that ${shownUrl} has`,
    'Put each file beside the model that it is for, or serve that model alone.',
  )
}

function dataPaths({ modelFile, companions }: FoundModel): string[] {
  return modelFile === undefined ? [] : companions.map((name) => join(dirname(modelFile), name))
}

async function hasDataLinkedOutside(model: FoundModel): Promise<boolean> {
  if (model.modelFile === undefined) return false
  const folder = await realpath(dirname(model.modelFile))
  for (const path of dataPaths(model)) {
    if (!isInside(folder, await realpath(path))) return true
  }
  return false
}

async function linkOrCopy(source: string, destination: string): Promise<void> {
  await mkdir(dirname(destination), { recursive: true })
  const flags = constants.COPYFILE_EXCL | constants.COPYFILE_FICLONE
  await link(source, destination).catch(() => copyFile(source, destination, flags))
}
