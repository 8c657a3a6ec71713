// Fetches the outside programs that tests need into the user's cache. None of it needs root.
import { execFile } from 'node:child_process'
import {
  existsSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readlinkSync,
  renameSync,
  rmSync,
} from 'node:fs'
import { homedir, tmpdir } from 'node:os'
import { delimiter, join } from 'node:path'
import { promisify } from 'node:util'

export const cache = join(
  process.env.XDG_CACHE_HOME || join(homedir(), '.cache'),
  'ortserve-interop',
)

/** Resolves with `{ stdout, stderr }`, and rejects with both unless the program exits with 0. */
export function run(program, args, { cwd, env } = {}) {
  return promisify(execFile)(program, args, {
    cwd,
    // NODE_OPTIONS holds tap's loaders.
    env: { ...process.env, NODE_OPTIONS: '', ...env },
    maxBuffer: 2 ** 26,
  })
}

/** The folder `name` in the cache. It appears only once `fill` has made the whole of it. */
export async function cached(name, fill) {
  const folder = join(cache, name)
  if (existsSync(folder)) return folder
  mkdirSync(cache, { recursive: true })
  const work = mkdtempSync(`${folder}-`)
  try {
    await fill(join(work, 'result'), work)
    renameSync(join(work, 'result'), folder)
  } catch (error) {
    if (!existsSync(folder)) throw error
  } finally {
    rmSync(work, { recursive: true, force: true })
  }
  return folder
}

let aptFlags

/** Fetches Debian's lists for this process, and resolves with the flags that make apt use them. */
async function readPackageLists() {
  const folder = mkdtempSync(join(tmpdir(), 'ortserve-apt-'))
  process.once('exit', () => rmSync(folder, { recursive: true, force: true }))
  mkdirSync(join(folder, 'lists/partial'), { recursive: true })
  const options = [
    `Dir::State::Lists=${folder}/lists`,
    `Dir::Cache=${folder}`,
    // Debian's images for containers turn this off, and then every call parses the lists again.
    'Dir::Cache::pkgcache=pkgcache.bin',
    'Acquire::Languages=none',
  ].flatMap((option) => ['-o', option])
  await run('apt-get', [...options, 'update'])
  return options
}

/**
 * Unpacks Debian packages instead of installing them, which would also start their services.
 * `withDependencies` adds those that they need and this machine lacks.
 */
export function debianPackages(names, { withDependencies = false } = {}) {
  return cached(`debian-${names.join('+')}`, async (folder, work) => {
    aptFlags ??= readPackageLists()
    const apt = async (...args) => run('apt-get', [...(await aptFlags), ...args], { cwd: work })
    const wanted = new Set(names)
    if (withDependencies) {
      const { stdout } = await apt('install', '--simulate', '--no-install-recommends', ...names)
      for (const [, name] of stdout.matchAll(/^Inst (\S+)/gm)) wanted.add(name)
    }
    await apt('download', ...wanted)
    for (const file of readdirSync(work).filter((name) => name.endsWith('.deb'))) {
      await run('dpkg', ['--extract', join(work, file), folder])
    }
  })
}

function hasMicromamba() {
  return run('micromamba', ['--version']).catch(() => false)
}

function condaPackage(folder, ...specs) {
  return cached(folder, (prefix) =>
    run('micromamba', ['create', '-y', '-p', prefix, '-c', 'conda-forge', ...specs]),
  )
}

/** The folder of a package from npm, which is kept out of the project's own dependencies. */
export async function npmPackage(name, version) {
  const folder = await cached(`${name}-${version}`, (prefix) => {
    const flags = ['--ignore-scripts', '--no-audit', '--no-fund']
    return run('npm', ['install', '--prefix', prefix, ...flags, `${name}@${version}`])
  })
  return join(folder, 'node_modules', name)
}

/** The command of NVIDIA's `perf_analyzer`. Where the C library is too old for it, conda-forge's runs it. */
export async function perfAnalyzerCommand(python) {
  const [version, leastGlibc] = ['2.60.0', 38]
  const folder = await cached(`perf-analyzer-${version}`, (target) => {
    const platform = ['--platform', `manylinux_2_${leastGlibc}_x86_64`, '--only-binary', ':all:']
    const wanted = ['--no-deps', '--target', target, `perf-analyzer==${version}`]
    return run(python, ['-m', 'pip', 'install', '--quiet', ...platform, ...wanted])
  })
  const program = join(folder, 'perf_analyzer/bin/perf_analyzer')
  const glibc = process.report.getReport().header.glibcVersionRuntime
  if (Number(glibc.split('.')[1]) >= leastGlibc) return [program]
  if (!(await hasMicromamba()))
    throw new Error(`perf_analyzer needs glibc 2.${leastGlibc}, or micromamba to fetch it.`)
  const prefix = await condaPackage('glibc-2.39', 'sysroot_linux-64=2.39', 'libstdcxx>=14')
  const libraries = join(prefix, 'x86_64-conda-linux-gnu/sysroot/lib64')
  const path = [libraries, join(prefix, 'lib'), '/lib/x86_64-linux-gnu'].join(':')
  return [join(libraries, 'ld-linux-x86-64.so.2'), '--library-path', path, program]
}

/** The environment that has `gcc`, the C library's headers and binutils: the machine's, or else Debian's. */
export async function compilerEnvironment() {
  const trial = ['-include', 'stdio.h', '-fsyntax-only', '-x', 'c', '/dev/null']
  if (await run('gcc', trial).catch(() => false)) return {}
  const packages = await debianPackages(['gcc', 'libc6-dev'], { withDependencies: true })
  const inside = (...places) => places.map((place) => join(packages, 'usr', place)).join(delimiter)
  return {
    PATH: inside('bin') + delimiter + process.env.PATH,
    LD_LIBRARY_PATH: inside('lib/x86_64-linux-gnu'),
    C_INCLUDE_PATH: inside('include', 'include/x86_64-linux-gnu'),
  }
}

export function postgresPackages() {
  return debianPackages(['postgresql-15', 'libpq5'])
}

/** The program `pg_dump`, and its environment. */
export async function pgDumpProgram() {
  const folder = join(await debianPackages(['postgresql-client-15', 'libpq5']), 'usr/lib')
  const libraries = readdirSync(folder).find((name) => name.includes('-linux-'))
  const env = { LD_LIBRARY_PATH: join(folder, libraries) }
  return { path: join(folder, 'postgresql/15/bin/pg_dump'), env }
}

export async function nginxProgram() {
  return join(await debianPackages(['nginx']), 'usr/sbin/nginx')
}

export async function seaweedProgram() {
  return join(await condaPackage('seaweedfs-4.18', 'seaweedfs=4.18'), 'bin/weed')
}

export async function prometheusProgram() {
  return join(await debianPackages(['prometheus']), 'usr/bin/prometheus')
}

/** Chromium's program and its environment: the one on `PATH`, or else Debian's. */
export async function chromiumProgram() {
  const installed = process.env.PATH.split(delimiter)
    .map((folder) => join(folder, 'chromium'))
    .find(existsSync)
  if (installed) return { path: installed, env: {} }
  const folder = await debianPackages(['chromium', 'fontconfig-config', 'fonts-inter'], {
    withDependencies: true,
  })
  const libraries = readdirSync(join(folder, 'usr/lib')).find((name) => name.includes('-linux-'))
  const places = ['usr/lib', 'lib'].map((place) => join(folder, place, libraries))
  return {
    path: join(folder, 'usr/lib/chromium/chromium'),
    env: {
      LD_LIBRARY_PATH: [...places, join(places[0], 'pulseaudio')].join(delimiter),
      // Where fontconfig then finds its settings, and the fonts.
      FONTCONFIG_PATH: join(folder, 'etc/fonts'),
      XDG_DATA_HOME: join(folder, 'usr/share'),
    },
  }
}

/** The environment in which SwiftShader, Chromium's software GPU, is the only Vulkan driver. */
export async function swiftShaderEnvironment() {
  const folder = await debianPackages(['chromium-common', 'libvulkan1'])
  const libraries = readdirSync(join(folder, 'usr/lib')).find((name) => name.includes('-linux-'))
  return {
    ...vulkanDriver(join(folder, 'usr/lib/chromium/vk_swiftshader_icd.json')),
    LD_LIBRARY_PATH: join(folder, 'usr/lib', libraries),
  }
}

/** The environment that names one Vulkan driver, for old and new loaders. */
export function vulkanDriver(manifest) {
  return { VK_ICD_FILENAMES: manifest, VK_DRIVER_FILES: manifest }
}

/** The `node` of a major version: conda-forge's, or without micromamba the npm package's. */
export async function nodeProgram(major) {
  if (await hasMicromamba())
    return join(await condaPackage(`node-${major}`, `nodejs=${major}`), 'bin/node')
  // The package "node" only installs this one.
  return join(await npmPackage(`node-${process.platform}-${process.arch}`, major), 'bin/node')
}

/** The `JAVA_HOME` of Java 17: the machine's, or else conda-forge's. */
export async function javaHome() {
  const settings = await run('java', ['-XshowSettings:properties', '-version']).then(
    ({ stderr }) => stderr,
    () => '',
  )
  if (/java\.specification\.version = 17$/m.test(settings)) {
    return /java\.home = (.*)/.exec(settings)[1]
  }
  if (await hasMicromamba()) return join(await condaPackage('java-17', 'openjdk=17'), 'lib/jvm')
  return debianJava()
}

/** Debian's Java links to its settings in /etc, so the links are turned to the unpacked copies. */
async function debianJava() {
  const packages = await debianPackages(['openjdk-17-jre-headless'])
  return cached('debian-java-17', async (home) => {
    const homes = join(packages, 'usr/lib/jvm')
    const original = readdirSync(homes).find((name) => name.startsWith('java-17'))
    await run('cp', ['-a', join(homes, original), home])
    const { stdout } = await run('find', [home, '-lname', '/etc/*'])
    for (const link of stdout.split('\n').filter(Boolean)) {
      await run('ln', ['-sfn', join(packages, readlinkSync(link)), link])
    }
  })
}

/** The folder that holds `etcd`, `kube-apiserver`, `kube-controller-manager` and `helm`. */
export async function kubernetesPrograms() {
  const specs = ['kubernetes-server=1.34.3', 'etcd=3.4.16', 'kubernetes-helm=4.2.0']
  return join(await condaPackage('kubernetes-1.34.3', ...specs), 'bin')
}
