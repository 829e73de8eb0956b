// A pass may be split into several dispatches, so workgroups are numbered through this.
#arg first_workgroup: u32

fn workgroup_number(id: vec3<u32>) -> u32 {
    return args.first_workgroup + id.x;
}
