import { existsSync, readdirSync } from 'node:fs'
import { createRequire } from 'node:module'
import { dirname, join } from 'node:path'
import { readSystemFile } from './limits.js'

/** What can be told about GPUs without loading a driver. Only loading a model proves one works. */
export interface GpuInventory {
  readonly platform: NodeJS.Platform
  /** The NVIDIA devices that CUDA will number from 0. */
  readonly nvidiaCount: number
  readonly hasCudaProvider: boolean
  /** A graphics device that a Vulkan driver could drive. */
  readonly hasRenderDevice: boolean
}

/** NVIDIA, AMD and Intel. The other render devices are mostly those of virtual machines. */
const gpuVendors = ['0x10de', '0x1002', '0x8086']

export function runtimePackageFolder(): string {
  return dirname(createRequire(import.meta.url).resolve('onnxruntime-node/package.json'))
}

export function cudaProviderPath(): string {
  const folder = join(runtimePackageFolder(), 'bin/napi-v6', process.platform, process.arch)
  return join(folder, 'libonnxruntime_providers_cuda.so')
}

export function findGpus(env: NodeJS.ProcessEnv): GpuInventory {
  const devices = listFolder('/dev')
  // WSL has one device for all of its GPUs.
  const nvidiaDevices = devices.filter((name) => /^(nvidia\d+|dxg)$/.test(name)).length
  const nvidiaCount = countVisible(nvidiaDevices, env.CUDA_VISIBLE_DEVICES)
  const isGpu = (name: string): boolean => {
    const vendor = readSystemFile(`/sys/class/drm/${name}/device/vendor`)?.trim() ?? ''
    // Hiding the NVIDIA devices from CUDA is how people ask for the CPU.
    return gpuVendors.includes(vendor) && (vendor !== gpuVendors[0] || nvidiaCount > 0)
  }
  return {
    platform: process.platform,
    nvidiaCount,
    hasCudaProvider: existsSync(cudaProviderPath()),
    hasRenderDevice: nvidiaCount > 0 || listFolder('/dev/dri').some(isGpu),
  }
}

/** CUDA reads its list up to the first entry that names no device. */
export function countVisible(present: number, visibleDevices: string | undefined): number {
  if (visibleDevices === undefined || present === 0) return present
  const entries = visibleDevices.split(',').map((entry) => entry.trim())
  const firstInvalid = entries.findIndex(
    (entry) => !(/^(GPU|MIG)-/.test(entry) || (/^\d+$/.test(entry) && Number(entry) < present)),
  )
  return firstInvalid === -1 ? entries.length : firstInvalid
}

function listFolder(path: string): string[] {
  try {
    return readdirSync(path)
  } catch {
    return []
  }
}
