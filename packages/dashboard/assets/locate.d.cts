export const assetFolder: string;
export function resolvePackageFile(name: string): string;
