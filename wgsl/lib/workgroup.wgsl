// What every kernel has: a row of workgroups, each a row of threads.
#switch WORKGROUP // Threads in a workgroup.
#arg first_workgroup: u32

// A pass may be split into several dispatches, so workgroups are numbered through this.
fn workgroup_number(id: vec3<u32>) -> u32 {
    return args.first_workgroup + id.x;
}
